"""One name for each thing that torch offers under several."""

from __future__ import annotations

import functools
import re

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"torch\.nn\.(?:modules|parallel|parameter)(?:\.[a-z_]+)?\.([A-Z]\w*)", r"torch.nn.\1"),
        (r"torch\.(optim|utils\.data|distributions|autograd)\.(?!lr_sch|swa_)[a-z_]+\.([A-Z]\w*)", r"torch.\1.\2"),
        (r"torch\.(?:serialization|functional|random)\.(\w+)", r"torch.\1"),
        (r"torch\.distributed\.distributed_c10d\.(\w+)", r"torch.distributed.\1"),
        (r"torch\.distributed\.(?:_composable\.)?fsdp(?:\.\w+)?\.(Fully\w+|fully_shard)", r"torch.distributed.fsdp.\1"),
        (r"torch\.distributed\.checkpoint\.state_dict_(?:saver|loader)\.(\w+)", r"torch.distributed.checkpoint.\1"),
        (r"torch\.multiprocessing\.spawn\.(\w+)", r"torch.multiprocessing.\1"),
        (r"(?:lightning\.pytorch|pytorch_lightning|lightning\.fabric)(?:\.[a-z_.]+)?\.([A-Z]\w*)", r"lightning.\1"),
        (r"tqdm\.(?:auto|notebook|autonotebook|std)\.(\w+)", r"tqdm.\1"),
    ]
]


@functools.lru_cache(maxsize=8192)
def canonical(name: str) -> str:
    for pattern, replacement in _REWRITES:
        if match := pattern.fullmatch(name):
            return match.expand(replacement)
    return name
