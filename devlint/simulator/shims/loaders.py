"""Origins for a batch's tensors, which are often put together in another thread or process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import dataloader

from devlint.live.origin import How, capture
from devlint.live.patching import Patches
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import CPU, PLAIN_TYPES, Tag, tag_of

_DEEPEST = 4  # A batch may hold anything, itself included.


def install(patches: Patches) -> None:
    patches.wrap(dataloader._BaseDataLoaderIter, "__next__", _next_batch)


def _next_batch(fetch: Callable[[Any], Any], iterator: Any) -> Any:
    __tracebackhide__ = True
    batch = fetch(iterator)
    origin = capture(How.BATCHED)
    with torch._C.DisableTorchFunction():
        for part, tensor in enumerate(_tensors(batch, _DEEPEST)):
            tag = tag_of(tensor)
            # What the data set made at a line of its own keeps that line.
            if tag.device is CPU and (tag.origin is None or tag.origin.how is How.BATCHED or not tag.origin.sites):
                set_tag(tensor, Tag(CPU, origin._replace(part=part)))
    return batch


def _tensors(value: Any, depth: int) -> Iterator[torch.Tensor]:
    if type(value) in PLAIN_TYPES:
        yield value
    elif depth and isinstance(value, dict | list | tuple):
        for item in dict.values(value) if isinstance(value, dict) else value:
            yield from _tensors(item, depth - 1)
