"""Libraries' own caches, which a run may change.

Only what a library itself puts there counts: people keep checkpoints in ~/.cache, and point a cache's variable at a
disk that holds their other work too.
"""

from __future__ import annotations

import functools
import os
import re

from devlint.live import frames

# What a library keeps, as patterns for the start of a path within its folder.
_HUB = r"(models|datasets|spaces)--|\.locks/|version\.txt$"
_DATASETS = r"downloads/|[^/]*\.lock$|[^/]+/[^/]+/\d+\.\d+\.\d+/[0-9a-f]{16}"
_BUILT = r"([^/]+/){1,2}(lock|build\.ninja|\.ninja_\w+|main\.cpp|cuda\.cu|[^/]+\.(o|so))$"
_COMPILED = r"(locks|fxgraph|aotautograd|triton|precompiled_headers)/|\w\w/\w{52}\."
_HASHED = r"([0-9a-f]{32,}|[0-9A-Z]{52})/"

# Each library's variable, its default under the user's cache folder, and what it keeps there.
_CACHES = (
    ("TORCH_HOME", "torch", "hub/|kernels/"),
    ("TORCH_EXTENSIONS_DIR", "torch_extensions", _BUILT),
    ("TORCHINDUCTOR_CACHE_DIR", "torchinductor", _COMPILED),  # torch sets this variable before it uses the cache.
    ("HF_HOME", "huggingface", rf"hub/|xet/|assets/|modules/(transformers|datasets)_modules/|datasets/({_DATASETS})"),
    ("HF_HUB_CACHE", "huggingface/hub", _HUB),
    ("HF_DATASETS_CACHE", "huggingface/datasets", _DATASETS),
    ("MPLCONFIGDIR", "matplotlib", r"fontlist-|tex\.cache/"),
    ("PIP_CACHE_DIR", "pip", r"http(-v\d)?/|wheels/[0-9a-f]{2}/|selfcheck/"),
    ("TRITON_CACHE_DIR", "../.triton/cache", _HASHED),
)
_ANYWHERE = r".*/(__pycache__|\.pytest_cache)(/|$)"
_COMPUTED = re.compile(r"cache-[^/\\]*\.arrow$")  # What the job's own function gave to `datasets.Dataset.map`.

is_misled = False  # The job has read a value that was invented.


def is_spoilt(path: str) -> bool:
    """Whether a real job that found this file in a cache might take invented values for its own results."""
    return is_misled and _COMPUTED.search(path) is not None and holds(path)


def holds(path: str) -> bool:
    return _pattern(_folders()).match(path.replace(os.sep, "/")) is not None


def is_for_the_program(path: str) -> bool:
    """Whether the program is writing among torch's downloads, where any name will do, and `torch.hub` is not."""
    is_there = path.startswith(os.path.join(_folders()[0], "hub", ""))
    return is_there and not any(stop.frame.f_globals.get("__name__") == "torch.hub" for stop in frames.stack())


def needs(folder: str) -> bool:
    """Whether a cache is in this folder, or would be once it is filled."""
    inside = os.path.join(folder, "")
    return holds(inside) or any(os.path.join(cache, "").startswith(inside) for cache in _folders())


def _folders() -> tuple[str, ...]:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return _resolved(tuple(os.environ.get(variable) or f"{home}/{default}" for variable, default, _ in _CACHES))


@functools.cache
def _resolved(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(os.path.realpath(os.path.expanduser(folder)) for folder in folders)


@functools.cache
def _pattern(folders: tuple[str, ...]) -> re.Pattern[str]:
    rows = zip(folders, _CACHES, strict=True)
    choices = [f"{re.escape(folder.replace(os.sep, '/'))}/({contents})" for folder, (_, _, contents) in rows]
    return re.compile("|".join([_ANYWHERE, *choices]))
