"""On PYTHONPATH, it samples each Python process: a line gives CPU seconds, what they went on, and the stack."""

from __future__ import annotations

import atexit
import ctypes
import os
import signal
import sys
import time
import traceback
from types import FrameType

_INTERVAL = 0.05
# A rehearsal would send what Python opens to its scratch folder.
_samples = ctypes.CDLL(None).open(os.environb[b"REHEARSAL_SAMPLES"], os.O_WRONLY | os.O_APPEND)
_counted = 0.0


def _builds_a_model(frame: FrameType) -> bool:
    module = getattr(sys.modules.get("torch.nn"), "Module", ())
    return frame.f_code.co_name == "__init__" and issubclass(type(frame.f_locals.get("self")), module)


def _sample(number: int, innermost: FrameType | None) -> None:
    global _counted
    now = time.process_time()
    seconds, _counted = now - _counted, now
    stack = [frame for frame, _ in traceback.walk_stack(innermost)]
    is_import = any(frame.f_code.co_name == "_find_and_load" for frame in stack)
    kind = "imports" if is_import else "building" if any(map(_builds_a_model, stack)) else "rest"
    names = ";".join(f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}" for frame in reversed(stack))
    os.write(_samples, f"{seconds:.4f} {kind} {names}\n".encode())


signal.signal(signal.SIGPROF, _sample)
signal.siginterrupt(signal.SIGPROF, False)
signal.setitimer(signal.ITIMER_PROF, _INTERVAL, _INTERVAL)
atexit.register(signal.setitimer, signal.ITIMER_PROF, 0)  # Python drops the handler as it ends, and the signal kills.
