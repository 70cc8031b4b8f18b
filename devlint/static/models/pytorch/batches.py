"""Batches from a loader that cannot be read. Moving one part of such a batch shows that all of it came on the CPU."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import words
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import classes, imports, syntax
from devlint.static.interpreter.heap import Instance, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Value, alternatives, among
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import weights
from devlint.static.trace import roles
from devlint.static.trace.evidence import about
from devlint.static.trace.values import CPU, SOME, DeviceValue, Module, Origin, Tensor

# Their loaders give batches on the device, and code that uses them often moves a part again to no effect.
_PLACING_LIBRARIES = words("accelerate lightning lightning_fabric pytorch_lightning torch_xla deepspeed")


def note_loop(m: Machine, loop: ir.For, elements: Seq) -> None:
    parts = (one for value in weights.members(elements) for one in weights.members(value))
    found = [one for one in parts if isinstance(one, Unknown) and about(one).view is None and not one.role]
    if len(found) == 1 and _runs_a_model(m, loop.body) and not _may_be_placed(m):
        about(found[0]).unmoved = m.site(loop.iterable)


def _runs_a_model(m: Machine, body: ir.Block) -> bool:
    """Whether the body calls a module, or an object that may be one. That shows what is iterated to be a loader."""
    names = {**m.frame.unit.cells, **m.frame.cells}
    for owner, name in syntax.summarise(body).callees:
        if not owner and any(isinstance(one, (Module, Unknown)) for _, one in alternatives(names.get(name))):
            return True
        if isinstance(holder := names.get(owner), Instance) and holder.cls and not classes.method_of(m, holder, name):
            return True
    return "backward" in syntax.summarise(body).calls


def _may_be_placed(m: Machine) -> bool:
    if any(imports.any_of(m, unit, _PLACING_LIBRARIES) for unit in (m.checked, m.frame.unit)):
        return True
    return any(isinstance(one, Unknown) and guessed(m, guesses.LAUNCHER, one.name) for one in m.frame.cells.values())


def unmoved_part(m: Machine, part: Unknown) -> Site | None:
    """The loop over a caller's loader, if this was unpacked from one of its batches and nothing has moved either."""
    batch = part.parents[0] if len(part.parents) == 1 and part.source == "input" and not part.cells else None
    return None if batch is None or batch.cells else about(batch).unmoved


def note_move(m: Machine, part: Value, target: Value) -> None:
    """`part` is sent to `target` without a cast, which would be a reason of its own for the call."""
    batch = part.parents[0] if isinstance(part, Unknown) and len(part.parents) == 1 else None
    if batch is None or (site := about(batch).unmoved) is None or batch.cells:
        return
    if not any(one.device.kind in ("cuda", "symbolic") for one in among(target, DeviceValue)):
        return
    about(batch).unmoved = None
    on_cpu = Tensor(CPU, SOME, Origin("loader", site, site, m.entry))
    for other in batch.derived.values():
        if other.parents == (batch,) and other is not part and about(other).view is None:
            about(other).view = on_cpu
    if not batch.role:
        about(batch).view, batch.role, batch.parents = on_cpu, roles.BATCH, ()
