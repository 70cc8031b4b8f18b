"""Where in the user's code a tensor got its device. Recorded for every factory and move, so it must be cheap."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

import torch

from devlint.live.frames import Site, author

_CALLERS_KEPT = 4
_TORCH = os.path.dirname(torch.__file__)
_LAYERS = os.path.join(_TORCH, "nn", "modules")


class How(enum.Enum):
    """The values are the words of a report."""

    DEFAULT = "made with no device"
    NAMED = "made"
    DEFAULT_DEVICE = "made on the default device"
    NUMPY = "made from a NumPy array"
    MOVED = "moved"
    CPU_TYPE = "converted to a CPU type"
    MODULE_MOVED = "moved with its module"
    LOADED = "loaded"
    STATE_LOADED = "loaded into the optimizer"
    BATCHED = "taken from a DataLoader"
    LENT = "given by the test"
    KEPT = "kept as it was given"


class Origin(NamedTuple):
    how: How
    sites: tuple[Site, ...]  # The user's frames, innermost first.
    assumed_gpu: bool = False  # No index was named, so it went to the current GPU.
    moved_from: torch.device | None = None
    default_set: Origin | None = None  # Where the default device that it went to was chosen.
    part: int = 0  # Which of a batch's tensors it is. They share a line, but each needs a move of its own.
    in_layer: bool = False  # One of torch's layers made it, in its constructor.


# A function of torch's that is on the stack says more about a placement than the operation itself does.
_TELLING_FUNCTIONS = {
    (os.path.join(_TORCH, *path.split("/")), function): how
    for path, function, how in [
        ("nn/modules/module.py", "_apply", How.MODULE_MOVED),
        ("optim/optimizer.py", "load_state_dict", How.STATE_LOADED),
        ("serialization.py", "load", How.LOADED),
        ("utils/data/dataloader.py", "__next__", How.BATCHED),
    ]
}
_TELLING_FILES = {path for path, _ in _TELLING_FUNCTIONS}

listeners: list[Callable[[tuple[Site, ...]], None]] = []  # Told of the sites of each placement.


def capture(how: How, assumed_gpu: bool = False, moved_from: torch.device | None = None) -> Origin:
    """The origin of a tensor that is being placed now."""
    sites: list[Site] = []
    in_library: list[Site] = []
    in_layer = False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(sites) < _CALLERS_KEPT:
        code = frame.f_code
        filename = code.co_filename
        kind = author(filename)
        if kind == "user":
            sites.append((code, frame.f_lasti))
        elif not sites:
            if filename in _TELLING_FILES:
                told = _TELLING_FUNCTIONS.get((filename, code.co_name), how)
                how = how if how is How.DEFAULT_DEVICE else told
            elif code.co_name == "__init__" and filename.startswith(_LAYERS):
                in_layer = True
            elif kind == "library" and not in_library:
                in_library.append((code, frame.f_lasti))
        frame = frame.f_back
    origin = Origin(how, (*in_library, *sites), assumed_gpu, moved_from, in_layer=in_layer)
    for listener in listeners:
        listener(origin.sites)
    return origin
