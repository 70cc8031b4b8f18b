"""Tell which of the program's lines make or move a tensor as they run, also where the move changes nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

from devlint.live import origin
from devlint.live.frames import Place, Site
from devlint.live.patching import Patches
from devlint.simulator.ops import factories, function_mode, moves


def watch(patches: Patches, on_line: Callable[[Place], None], when: Callable[[], bool] = lambda: True) -> None:
    """`on_line` hears once of each instruction that runs while `when()` holds, and of its nearest callers."""
    seen: set[tuple[str, Site]] = set()  # Code objects are equal across files.

    def listen(sites: tuple[Site, ...]) -> None:
        new = {(site[0].co_filename, site) for site in sites} - seen
        if new and when():
            seen.update(new)
            for _, site in new:
                on_line(Place.of(site))

    origin.listeners.append(listen)
    patches.callback(origin.listeners.remove, listen)
    for function, handler in {**factories.HANDLERS, **moves.HANDLERS}.items():
        patches.set_item(function_mode.HANDLERS, function, functools.partial(_announced, handler))
    for name in ("to", "cuda", "cpu"):  # A module may hold no tensor.
        patches.wrap(nn.Module, name, _announced)


def _announced(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    origin.capture(origin.How.MOVED)
    return original(*args, **kwargs)
