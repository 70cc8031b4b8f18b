"""Where in the user's code a tensor got its device. Recorded for every factory and move, so it must be cheap."""

from __future__ import annotations

import enum
import os
import sys
import sysconfig
from types import CodeType, FrameType
from typing import NamedTuple

import torch

# A line is worked out from the instruction offset only if it is ever reported.
Site = tuple[CodeType, int]

_CALLERS_KEPT = 4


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


class Origin(NamedTuple):
    how: How
    sites: tuple[Site, ...]  # The user's frames, innermost first.
    assumed_gpu: bool = False  # No index was named, so it went to the current GPU.
    moved_from: torch.device | None = None
    default_set: Origin | None = None  # Where the default device that it went to was chosen.
    part: int = 0  # Which of a batch's tensors it is. They share a line, but each needs a move of its own.


class Code(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()  # Installed packages: shown only where the user's own code is not on the stack.
    HIDDEN = enum.auto()  # torch, the standard library and devlint.


def _folder(*parts: str) -> str:
    return os.path.join(os.path.abspath(os.path.join(*parts)), "")


_TORCH = _folder(os.path.dirname(torch.__file__))
_OURS = _folder(os.path.dirname(__file__), "..", "..")
_STANDARD = _folder(sysconfig.get_path("stdlib"))
_SCRIPTS = _folder(sysconfig.get_path("scripts"))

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
_kinds: dict[str, Code] = {}


def kind_of(filename: str) -> Code:
    kind = _kinds.get(filename)
    if kind is None:
        path = os.path.abspath(filename)
        if filename.startswith("<frozen") or path.startswith((_TORCH, _OURS)):
            kind = Code.HIDDEN
        elif {"site-packages", "dist-packages"} & set(path.split(os.sep)):
            kind = Code.LIBRARY
        else:
            kind = Code.HIDDEN if path.startswith((_STANDARD, _SCRIPTS)) else Code.USER
        _kinds[filename] = kind
    return kind


def is_torch(filename: str, module_path: str = "") -> bool:
    """Whether this is a file of torch's, or one under `module_path` there."""
    return filename.startswith(os.path.join(_TORCH, *module_path.split("/")))


def capture(how: How, assumed_gpu: bool = False, moved_from: torch.device | None = None) -> Origin:
    """The origin of a tensor that is being placed now."""
    sites: list[Site] = []
    in_library: list[Site] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(sites) < _CALLERS_KEPT:
        code = frame.f_code
        filename = code.co_filename
        kind = _kinds.get(filename) or kind_of(filename)
        if kind is Code.USER:
            sites.append((code, frame.f_lasti))
        elif not sites:
            if filename in _TELLING_FILES:
                told = _TELLING_FUNCTIONS.get((filename, code.co_name), how)
                how = how if how is How.DEFAULT_DEVICE else told
            elif kind is Code.LIBRARY and not in_library:
                in_library.append((code, frame.f_lasti))
        frame = frame.f_back
    return Origin(how, (*in_library, *sites), assumed_gpu, moved_from)


def user_site(frame: FrameType | None) -> Site | None:
    """The innermost line of the user's, from this frame outwards."""
    user = Code.USER
    while frame is not None:
        code = frame.f_code
        if (_kinds.get(code.co_filename) or kind_of(code.co_filename)) is user:
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def first_visible(frame: FrameType) -> tuple[FrameType, int]:
    """The innermost frame that is not hidden, and its stack level as `warnings` counts from this one."""
    level = 1
    while frame.f_back is not None and kind_of(frame.f_code.co_filename) is Code.HIDDEN:
        frame, level = frame.f_back, level + 1
    return frame, level


def line_of(site: Site) -> int:
    code, offset = site
    return next((line for start, end, line in code.co_lines() if start <= offset < end and line), code.co_firstlineno)
