"""Batches from a loader that cannot be read. Moving one part of such a batch shows that all of it came on the CPU."""

from __future__ import annotations

import re

from devlint.static import ir
from devlint.static.interpreter import syntax
from devlint.static.interpreter.heap import Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.values import CPU, SOME, Alternatives, DeviceValue, Imported, Origin, Tensor, Value

UNMOVED = "#unmoved batch"  # Holds the loader's site, for as long as nothing unseen can have moved the batch.
_LOADER_NAME = re.compile(r"(loader|(^|_)dl|batches)$", re.IGNORECASE)
# Their loaders give batches on the device, and code that uses them often moves a part again to no effect.
_PLACING_LIBRARIES = ("accelerate", "lightning", "pytorch_lightning", "torch_xla", "deepspeed")


def note_loop(m: Machine, iterable: ir.Expr, entries: Alternatives) -> None:
    found = [one for _, value in entries for one in _unknowns(value) if one.view is None and not one.role]
    names = (syntax.last_name(node) for node in syntax.walk(iterable) if isinstance(node, ir.Name | ir.Attribute))
    if len(found) == 1 and any(map(_LOADER_NAME.search, names)) and not _may_be_placed(m):
        found[0].derived[UNMOVED] = m.site(iterable)


def _unknowns(value: Value) -> list[Unknown]:
    if isinstance(value, Seq):
        return [one for _, one in value.contents[0] if isinstance(one, Unknown)]
    return [value] if isinstance(value, Unknown) else []


def _may_be_placed(m: Machine) -> bool:
    imported = (
        one.module for unit in (m.checked, m.frame.unit) for one in unit.cells.values() if isinstance(one, Imported)
    )
    return "accelerator" in m.frame.cells or any(name.startswith(_PLACING_LIBRARIES) for name in imported)


def note_move(m: Machine, part: Value, target: Value) -> None:
    """`part` is sent to `target` without a cast, which would be a reason of its own for the call."""
    batch = part.parents[0] if isinstance(part, Unknown) and len(part.parents) == 1 else None
    if batch is None or UNMOVED not in batch.derived or batch.cells:
        return
    if not any(
        isinstance(one, DeviceValue) and one.device.kind in ("cuda", "symbolic") for _, one in alternatives(target)
    ):
        return
    site = batch.derived.pop(UNMOVED)
    on_cpu = Tensor(CPU, SOME, Origin("loader", site, site, m.entry.number))
    for other in batch.derived.values():
        if isinstance(other, Unknown) and other.parents == (batch,) and other is not part and other.view is None:
            other.view = on_cpu
    if not batch.role:
        batch.view, batch.role, batch.parents = on_cpu, "batch", ()
