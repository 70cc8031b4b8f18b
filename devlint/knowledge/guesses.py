"""Every guess that `devlint check` makes from a name.

A guess concerns only a value that has no definition to read: an argument of a function that nothing calls, an option,
or something from a library that is not modelled. It matches whole words, and `-v` says where it was used.
docs/checking.md lists them for users.
"""

from __future__ import annotations

import functools
import re
from typing import Literal, NamedTuple

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Guess(NamedTuple):
    meaning: str  # Follows the name in a sentence.
    phrases: str  # Separated by spaces. The words of one phrase are joined by "_".
    position: Literal["any", "first", "last", "whole"] = "any"


DEVICE = Guess("is a device", "device devices dev gpu gpus gpuid cuda rank")
DTYPE = Guess("is a dtype", "type dtype dtypes")
HOST_DEVICE = Guess("may be the CPU on purpose", "cpu host offload offloading offloaded storage storing store")
GPU_COUNT = Guess("counts GPUs", "ngpu ngpus n_gpu n_gpus num_gpu num_gpus num_devices gpus gpu_count gpu_num", "whole")
USES_GPU = Guess(
    "is true where there is a GPU",
    "cuda use_cuda use_gpu with_cuda with_gpu on_gpu is_gpu cuda_enabled gpu_mode",
    "whole",
)
WORLD_SIZE = Guess("is at least 1", "world worldsize")
RANK = Guess("is the rank of the process", "rank local_rank global_rank world_rank", "whole")
FIRST_RANK = Guess("is true on rank 0 only", "is_master is_main is_chief is_rank_zero master_process", "whole")
MODEL = Guess(
    "is a module",
    "model net network unet resnet encoder decoder autoencoder vocoder generator discriminator criterion",
    "last",
)
LOSS = Guess("compares its two arguments", "criterion loss_fn loss_func loss_function", "whole")
OPTIMIZER = Guess("is an optimizer", "opt optim optimizer optimizers optimiser")
STATE_DICT = Guess("is a state dict", "state_dict", "whole")
LAUNCHER = Guess("puts batches on the device", "accelerator fabric", "whole")
SETS_UP = Guess(
    "may choose the current GPU", "init initialize initialise setup set_up dist distributed ddp launch device gpu"
)
PREDICATE = Guess("may test where something is", "is has on use uses need needs", "first")
ABOUT_DEVICES = Guess(
    "has to do with devices",
    """dev device devices cpu gpu gpus xpu npu tpu cuda mps host accelerate accelerator parallel ddp dist distributed
    wrapped wrapper""",
)
EXPECTS_FAILURE = Guess("expects an exception", "raises")
SETS_DEFAULT = Guess("may set the default device", "init device meta empty fake")

# What these names mean in a file that never binds them.
USUAL_MEANINGS = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "optim": "torch.optim",
    "np": "numpy",
    "os": "os",
    "copy": "copy",
}


@functools.lru_cache(maxsize=16384)
@functools.lru_cache(maxsize=8192)
def fits(guess: Guess, name: str) -> bool:
    """`localRank`, `LOCAL_RANK` and `local_rank2` all have the words "local" and "rank"."""
    text = f"^_{'_'.join(_WORD.findall(name)).lower()}_$"
    start = "^" if guess.position in ("first", "whole") else ""
    end = "$" if guess.position in ("last", "whole") else ""
    return any(f"{start}_{phrase}_{end}" in text for phrase in guess.phrases.split())


def is_class(name: str) -> bool:
    """Something unread with a capital is taken for a class, whose instance is no wrapper."""
    return name[:1].isupper()
