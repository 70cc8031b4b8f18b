"""`torch.load`, pickling, and running out of memory in either."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import torch
from torch import nn

from devlint.live.findings import Event, Finding, listing
from devlint.live.frames import called_by_user, stack, stack_of, user_place
from devlint.live.holdings import Holding, Holdings

_PICKLERS = ("pickle", "dill", "joblib")

_LOAD_NOTE = (
    'devlint: the GPU ran out of memory during a load. torch.load(..., map_location="cpu") keeps the checkpoint off '
    "the GPU; load_state_dict() then copies it into the model's own memory."
)
_SAVE_NOTE = (
    "devlint: the GPU ran out of memory during a save. devlint.cpu_state_dict(...) takes a snapshot without "
    "allocating anything on the GPU; save that."
)
_NOTES = {"load": _LOAD_NOTE, "load_state_dict": _LOAD_NOTE, "save": _SAVE_NOTE, "state_dict": _SAVE_NOTE}


def check_loaded(loaded: object) -> Iterator[Finding]:
    """What a `torch.load` without `map_location` returned."""
    holdings = Holdings.within([Holding("", loaded)]) if called_by_user() else Holdings()
    if devices := sorted({str(each.value.device) for each in holdings} - {"cpu", "meta"}):
        yield Finding(
            "DVL002",
            f"torch.load() has no map_location, and put tensors on {listing(devices)}, where they were saved from: "
            "that takes memory there, and fails on a machine without such a device",
            'pass map_location="cpu"; load_state_dict() copies each tensor to where it is needed',
            trail=[Event("file loaded", user_place())],
            severity="warning",
        )


def check_pickled(wrapper: nn.Module) -> Iterator[Finding]:
    """A parallel wrapper is asked for its state, which copying it and sending it to a worker also do."""
    for stop in stack():
        package = stop.frame.f_globals.get("__name__", "")
        if package == "copy" or "multiprocessing" in package:
            return
        if package == "torch.serialization" or stop.author == "user":
            break
        if stop.author == "library" and not any(name in package for name in _PICKLERS):
            return
    yield Finding(
        "DVL003",
        f"a {type(wrapper).__name__} object is pickled whole: the file is tied to this machine's GPUs and to the "
        "model's source code",
        "save devlint.cpu_state_dict(model), or model.module.state_dict()",
        trail=[Event("saved", user_place())],
        severity="warning",
    )


def note_out_of_memory(error: BaseException) -> None:
    """Leave the exception what it is, since programs catch it by type and by text."""
    if not isinstance(error, RuntimeError) or "can't allocate memory" in str(error):  # The CPU allocator's words.
        return
    if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
        return
    functions = (stop.frame.f_code.co_name for stop in reversed(stack_of(error)) if stop.author == "torch")
    note = next(filter(None, map(_NOTES.get, functions)), None)
    if note and set(_NOTES.values()).isdisjoint(getattr(error, "__notes__", ())):
        add_note(error, note)


def add_note(error: BaseException, note: str) -> None:
    vars(error).setdefault("__notes__", []).append(note)
    if sys.version_info < (3, 11):  # Its tracebacks do not show notes.
        error.args = (f"{error}\n{note}",)
