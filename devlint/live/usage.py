"""What holds a GPU's memory, as the simulator measures it and a report shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from devlint.knowledge.gpus import size_text
from devlint.live.findings import Event
from devlint.live.frames import Place

Role = Literal[
    "weights",
    "gradients",
    "optimizer state",
    "optimizer's temporaries",
    "activations",
    "loaded checkpoints",
    "cuBLAS workspace",
    "other tensors",
]
_FEWER_WEIGHTS = "shard the model with FSDP, use a 16-bit dtype, or train fewer weights, as LoRA does"
REMEDIES: dict[Role, str] = {
    "weights": "use a 16-bit dtype or quantised weights, or split the model over several GPUs",
    "gradients": _FEWER_WEIGHTS,
    "optimizer state": _FEWER_WEIGHTS,
    "optimizer's temporaries": "give the optimizer fused=True or foreach=False, which update without a full copy",
    "activations": "use a smaller batch and accumulate gradients, checkpoint activations, or use autocast. "
    "Evaluate under torch.no_grad()",
    "loaded checkpoints": 'load it with map_location="cpu", so that the GPU gets no second copy',
    "cuBLAS workspace": "cuBLAS takes this much from any GPU: simulate a larger one",
    "other tensors": "keep data on the CPU, and move one batch at a time",
}
_BAR = 20
_MOST_LINES = 5
_LEAST_SHOWN = 0.01  # Of the whole.


class Share(NamedTuple):
    role: Role
    place: Place | None  # The line that made it.
    size: int


class Growth(NamedTuple):
    """Memory that has grown in each of the last steps."""

    per_step: int
    made_at: Place | None
    name: str = ""  # The variable that keeps it, if one was found.
    kept_at: Place | None = None
    has_graph: bool = False
    may_end: bool = False  # The program has let go of it before, or has code that would.


class Unseen(NamedTuple):
    """The most that the turns which a rehearsal skipped may add to a peak."""

    gpu: int
    size: int
    kept: int  # The part of it that may outlast the loop.
    what: str  # The loop or the loader.
    turns: int | None  # None if it has no known end.
    made_at: str  # The line that makes most of what it keeps, if it keeps anything.
    is_varied: bool  # The size is mainly for batches that are larger than those that ran.


class Usage(NamedTuple):
    """One process's use of one GPU. A caught out-of-memory error starts the peaks afresh."""

    gpu: int  # Its number in the machine, whatever CUDA_VISIBLE_DEVICES says.
    allocated: int  # This and the next two are peaks.
    reserved: int
    needed: int  # What was reserved and could not have been released.
    margin: int  # For cuDNN.
    shares: Sequence[Share]  # Of the allocated peak, largest first.
    resting: Sequence[Share]  # After the latest step.
    steps: int
    growths: Sequence[Growth]
    failures: int  # Allocations that found the GPU full.
    has_recovered: bool = True  # A step was taken after the last of them.

    @classmethod
    def from_json(cls, row: Sequence[Any]) -> Usage:
        raw = cls(*row)
        shares, resting = ([Share(r, p and Place(*p), n) for r, p, n in rows] for rows in (raw.shares, raw.resting))
        growths = [Growth._make(Place(*v) if isinstance(v, list) else v for v in fields) for fields in raw.growths]
        return raw._replace(shares=shares, resting=resting, growths=growths)


def by_role(shares: Iterable[Share]) -> Counter[Role]:
    sizes: Counter[Role] = Counter()
    for share in shares:
        sizes[share.role] += share.size
    return sizes


def remedy(shares: Iterable[Share]) -> str:
    """For the role that holds most."""
    sizes = by_role(shares)
    return REMEDIES[max(sizes, key=sizes.__getitem__, default="other tensors")]


def chart(shares: Sequence[Share]) -> list[tuple[str, str, str]]:
    """A row for each role."""
    sizes = by_role(shares)
    bars = [(role, size, "#" * round(_BAR * size / sizes.total())) for role, size in sizes.most_common()]
    return [(role, f"{size_text(size):>11}", bar) for role, size, bar in bars]


def largest(shares: Sequence[Share]) -> list[Event]:
    """The lines that hold most."""
    least = _LEAST_SHOWN * sum(share.size for share in shares)
    shown = [share for share in shares if share.place and share.size >= least and share.role != "cuBLAS workspace"]
    return [Event(f"{size_text(share.size):>11} of {share.role}", share.place) for share in shown[:_MOST_LINES]]
