"""Say what a checkpoint holds and where it will load, without torch and without running anything from the file.

`formats` finds the pickle (or the safetensors header), `unpickle` turns it into the inert `values`, `contents` walks
those, `advice` draws the conclusions and `render` prints them.
"""

from devlint.checkpoint.advice import Inspection, inspect
from devlint.checkpoint.limits import UnreadableCheckpoint

__all__ = ["Inspection", "UnreadableCheckpoint", "inspect"]
