"""Libraries' own caches, which a run may change. Not the rest of ~/.cache: projects keep checkpoints there."""

from __future__ import annotations

import functools
import os

# Each library's variable, its default under the user's cache folder, and the folders within it that it manages.
_CACHES = (
    ("TORCH_HOME", "torch", ("hub", "kernels")),
    ("HF_HOME", "huggingface", ("hub", "datasets", "modules", "assets", "xet")),
    ("TORCH_EXTENSIONS_DIR", "torch_extensions", ("",)),
    ("MPLCONFIGDIR", "matplotlib", ("",)),
    ("PIP_CACHE_DIR", "pip", ("",)),
    ("HF_HUB_CACHE", "huggingface/hub", ("",)),
    ("HF_DATASETS_CACHE", "huggingface/datasets", ("",)),
    ("TRITON_CACHE_DIR", "../.triton/cache", ("",)),
)
_ANYWHERE = frozenset(["__pycache__", ".pytest_cache"])


def holds(path: str, project: str) -> bool:
    """A variable that points at the project, or above it, names no cache."""
    settings = tuple(os.environ.get(variable) for variable, _, _ in _CACHES)
    folders = _folders(os.environ.get("XDG_CACHE_HOME") or "~/.cache", settings, project)
    return path.startswith(folders) or not _ANYWHERE.isdisjoint(path.split(os.sep))


@functools.cache
def _folders(home: str, settings: tuple[str | None, ...], project: str) -> tuple[str, ...]:
    folders = []
    for (_, default, parts), setting in zip(_CACHES, settings, strict=True):
        root = os.path.expanduser(setting or os.path.join(home, default))
        folders += [os.path.join(os.path.realpath(os.path.join(root, part)), "") for part in parts]
    return tuple(folder for folder in folders if not os.path.join(project, "").startswith(folder))
