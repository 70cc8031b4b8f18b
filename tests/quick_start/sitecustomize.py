"""See the `quick_start` fixture."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
