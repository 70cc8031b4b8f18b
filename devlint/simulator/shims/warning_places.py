"""Warnings name the line that they would name without the simulator, whose frames lie between torch and its caller."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from types import FrameType

from torch.overrides import handle_torch_function

from devlint.live.frames import author
from devlint.live.patching import Patches

_REGISTRY = "__warningregistry__"


def install(patches: Patches) -> None:
    # Unlike `showwarning`, this is left in place by `catch_warnings`.
    patches.wrap(warnings, "_showwarnmsg", _show)


def _show(show: Callable[[warnings.WarningMessage], None], warning: warnings.WarningMessage) -> None:
    __tracebackhide__ = True
    named = _frame_named(warning) if author(warning.filename) == "devlint" else None
    caller = _caller(named)
    if named is None or caller is None:
        return show(warning)
    named.f_globals.get(_REGISTRY, {}).clear()  # It is the caller's line that has now been warned of.
    scope = caller.f_globals
    place = caller.f_code.co_filename, caller.f_lineno, scope.get("__name__", "<string>")
    warnings.warn_explicit(warning.message, warning.category, *place, scope.setdefault(_REGISTRY, {}))


def _frame_named(warning: warnings.WarningMessage) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and (frame.f_code.co_filename, frame.f_lineno) != (warning.filename, warning.lineno):
        frame = frame.f_back
    return frame


def _caller(frame: FrameType | None) -> FrameType | None:
    while frame is not None:
        if frame.f_code is handle_torch_function.__code__:
            frame = frame.f_back  # A Python function of torch's, which hands itself to the mode and is called again.
        elif author(frame.f_code.co_filename) != "devlint":
            break
        frame = frame and frame.f_back
    return frame
