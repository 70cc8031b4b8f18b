"""State that an object takes from a checkpoint by itself, so that torch does not put it where the old state was."""

from __future__ import annotations

from devlint.knowledge.state_dicts import LOADING_METHODS
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import classes, expressions, syntax
from devlint.static.interpreter.heap import REST, Class, Instance, Seq, Slot, Table
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Value, alternatives, among
from devlint.static.models.pytorch import tensors
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import StateAdopted, StateKept
from devlint.static.trace.evidence import is_tensor
from devlint.static.trace.values import SOME, Module, Tensor

_MAX_DEPTH = 2
_HAS_LOADED = Slot(False)  # In the process. Until then no assignment needs a look.


def assign(m: Machine, target: ir.Expr, value: Value) -> Value:
    """What is stored in an attribute. A part of a checkpoint that takes the place of tensors is made of such."""
    if not isinstance(target, ir.Attribute):
        return value
    if m.entry and isinstance(owner := m.frame.receiver, Instance) and _restores_itself(m, owner):
        _note_attribute(m, owner, target, value)
    taken = _from_file(m, value) if _HAS_LOADED.of(m.process) and syntax.dotted(target) else None
    if taken is None or taken.origin.how != "loaded":
        return value
    held = _tensors_in(m, old := _current(m, target))
    return _like(m, old, value) if held and all(one.rank for one in held) else value


def _current(m: Machine, target: ir.Attribute) -> Value:
    m.quiet += 1
    old = expressions.evaluate(m, target)
    m.quiet -= 1
    return old


def _restores_itself(m: Machine, owner: Instance) -> bool:
    return m.once(
        (_restores_itself, owner.cls), lambda: any(classes.method_of(m, owner, name) for name in LOADING_METHODS)
    )


def _note_attribute(m: Machine, owner: Instance, target: ir.Attribute, value: Value) -> None:
    text, site = syntax.dotted(target), m.site(target)
    if not text or owner.cls is None:
        return
    name = (owner.cls, text)
    if (taken := _from_file(m, value)) is None:
        _note_kept(m, name, value, site)
    elif taken.origin.how != "loaded" and not _moves_later(m, target.attr):
        if _from_file(m, old := _current(m, target)) is None:
            _note_kept(m, name, old, None)
        m.emit(StateAdopted(point(m, site), f"`{text}`", taken, name))


def _note_kept(m: Machine, name: tuple[Class, str | None], value: Value, site: Site | None) -> None:
    if (placed := next(filter(_is_placed, _tensors_in(m, value)), None)) is not None:
        m.emit(StateKept(site or placed.origin.site, name, placed))


def _like(m: Machine, old: Value, value: Value) -> Value:
    if isinstance(value, Seq) and isinstance(old, Seq):
        entries, exact = value.contents
        return Seq(m.guard, value.kind, tuple((when, _like(m, None, one)) for when, one in entries), exact)
    seen = tensors.view(m, value)
    if not any(one.origin.how == "loaded" for one in among(seen, Tensor)):
        return value
    tensor = tensors.change(m, seen, lambda one: one._replace(rank=one.rank or SOME, claim=None))
    if isinstance(old, Seq):
        return m.seq([tensor], old.kind, exact=False)
    if isinstance(old, Table):
        table = Table(m.guard)
        table.cells[REST] = tensor
        return table
    return tensor if old is None or tensors.may_be_one(old) else value


def note_optimizer_state(m: Machine, optimizer: Instance, key: Value, value: Value, site: Site) -> None:
    """An optimizer's own method stores something for a parameter, or under a key of that."""
    if optimizer.cls is None or key == "step":
        return
    name = (optimizer.cls, key if isinstance(key, str) else None)
    if (taken := _from_file(m, value)) is None:
        _note_kept(m, name, value, site)
    elif not _moves_later(m, "state"):
        m.emit(StateAdopted(point(m, site), f"the state `{key}`" if name[1] else "this state", taken, name))


def _is_placed(tensor: Tensor) -> bool:
    """An argument that has not been used as a tensor may be any setting."""
    is_real = tensor.claim is None or is_tensor(tensor.claim)
    return is_real and tensor.device.kind in ("cuda", "symbolic") and tensor.rank != 0


def _from_file(m: Machine, value: Value) -> Tensor | None:
    """A tensor in it that a load put on the CPU, or that the caller of a loading method gave."""
    entry = m.active[0] if m.entry and m.active and m.active[0].node.name in LOADING_METHODS else None
    if entry is None and not _HAS_LOADED.of(m.process):
        return None
    given = [Site(entry.closure.unit.path, param.id) for param in entry.node.params[1:2]] if entry else []
    found = _tensors_in(m, value)
    # Where it is moved on any path, the author has thought of it.
    if any(one.origin.how in ("moved", "chosen") for one in found):
        return None
    for one in found:
        if (one.origin.how == "loaded" and one.device.kind == "cpu") or (
            one.origin.how == "input" and one.origin.site in given
        ):
            return one
    return None


def note_load(m: Machine) -> None:
    _HAS_LOADED.set(m, m.process, True)


def _tensors_in(m: Machine, value: Value, depth: int = 0) -> list[Tensor]:
    found = []
    for _, one in alternatives(value):
        if tensors.may_be_one(one):
            found += among(tensors.view(m, one), Tensor)
        elif depth < _MAX_DEPTH and isinstance(one, (Seq, Table, Instance)) and not isinstance(one, Module):
            named = (m.read(one, key) for key in one.cells if key is REST or type(key) is str)
            parts = one.values() if isinstance(one, Seq) else list(named)
            found += [tensor for part in parts for tensor in _tensors_in(m, part, depth + 1)]
    return found


def _moves_later(m: Machine, name: str) -> bool:
    """Whether the running methods go on to move something, or another one that reads this attribute does."""
    owner = m.frame.receiver
    if not isinstance(owner, Instance) or owner.cls is None:
        return False
    if any(_moves_after(m, f.node, m.frame.statement) for f in m.active if f.owner and f.node.name != "__init__"):
        return True
    bodies = (f.node for f in classes.methods(m, owner.cls) if f.node.name != "__init__")
    return any(_may_read(node, name) and _moves_after(m, node, m.frame.statement) for node in bodies)


def _may_read(function: ir.FunctionDef, name: str) -> bool:
    summary = syntax.summarise(function.body)
    return name in summary.reads or "getattr" in summary.calls


def _moves_after(m: Machine, function: ir.FunctionDef, statement: ir.Stmt | None) -> bool:
    is_running = m.frame.function is not None and function is m.frame.function.node
    after = statement.id if is_running and statement is not None else -1
    moves = (one for one in syntax.walk(function.body) if isinstance(one, ir.Call) and one.id > after)
    return any(syntax.last_name(one) in ("to", "cuda", "type_as") for one in moves)
