"""Saving and loading."""

from __future__ import annotations

from devlint.knowledge.torch_api.cuda import LOADERS
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import NUMBER, PLAIN, Function, Instance, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, ValueModel, models, models_values
from devlint.static.interpreter.values import MISSING, Value, alternatives, among
from devlint.static.models.pytorch import (
    copies,
    devices,
    distributed,
    moves,
    optimizers,
    ranks,
    restoring,
    state_keys,
    tensors,
    weights,
    wrappers,
)
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import Loaded, Pickled, Saved, WeightsLoaded, Written
from devlint.static.trace.evidence import about, has_weights, is_module
from devlint.static.trace.values import (
    SOME_TENSOR,
    TENSOR,
    AnyModule,
    Marker,
    Module,
    Parameter,
    StateDict,
    Tensor,
    devices_of,
)

_FILE = Slot(None)  # With a path, in the process: what this run has saved there.


def state_dict(m: Machine, module: AnyModule, call: Call) -> Value:
    if isinstance(module, Unknown) and module.role is not roles.MODULE and about(module).weights is None:
        return Unknown(name="state_dict")
    if about(module).gathers_state:
        ranks.note(m, "waits", "state_dict", call.site)
    found = tuple(tensors.view(m, group) for group in weights.grouped(m, weights.of(m, module))) or (SOME_TENSOR,)
    prefix = None if call.values() else wrappers.prefix(m, module)
    return m.map(prefix, lambda one: StateDict(one.what if isinstance(one, Marker) else None, found, call.site))


def load_state_dict(m: Machine, module: AnyModule, call: Call) -> Value:
    given = call.get(0, "state_dict")
    state = m.map(given, lambda one: _as_state(m, one, module, call))
    assigns = call.get(2, "assign", default=Unknown() if call.open_keywords else False)
    found = weights.of(m, module) if is_module(module) or has_weights(module) else []
    on_meta = None
    if assigns is False:
        seen = (m.read(one, TENSOR) for one in found)
        on_meta = next((one for one in seen if any(d.kind == "meta" for d in devices_of(one))), None)
    lenient = call.get(1, "strict", default=True) is False
    earlier = state_keys.source_of(given) if state_keys.is_untouched(m, given) else None
    load = WeightsLoaded(point(m, call.site), wrappers.prefix(m, module), state, lenient, on_meta, earlier)
    if among(given, Table) and (whole := state_keys.whole_of(m, given)) is not None:
        state = m.map(whole, lambda one: one if isinstance(one, StateDict) else None)
        compared = tuple(one for _, one in alternatives(whole) if one is not None)
        load = load._replace(state=state, source=state_keys.source_of(whole), compared=compared)
    m.emit(load)
    state_keys.note_loaded_whole(m, given)
    if about(module).gathers_state:
        ranks.note(m, "waits", "load_state_dict", call.site)
    elif any(m.read(one, wrappers.HOOKED, None) for one in found):
        ranks.note(m, "restores", "weights" if state_keys.is_from_file(given) else "", call.site, found[0])
    if assigns is True:
        optimizers.note_replaced(m, found, Marker("assign=True", call.site))
    if assigns is not False:
        placements = state_keys.values_of(m, given) if isinstance(given, StateDict) else ()
        source = placements[0] if len(placements) == 1 else tensors.view(m, given)
        source = weights.like(m, source if assigns is True else None)
        for one in found:
            if one.kind != "transient":
                m.write(one, TENSOR, source)
    return Unknown()


def _as_state(m: Machine, value: Value, module: AnyModule | None, call: Call) -> Value:
    if isinstance(value, StateDict):
        return value if state_keys.is_untouched(m, value) else None
    if not isinstance(value, (Module, Unknown)):
        return None
    original = about(value).original or value
    whole = is_module(original) or (original is module and original is not value)
    return Marker("module", about(value).saved or value.site or call.site) if whole else None


@models("torch.nn.modules.utils.consume_prefix_in_state_dict_if_present")
def _strip_prefix(m: Machine, call: Call) -> Value:
    for _, state in alternatives(call.get(0, "state_dict")):
        state_keys.note_edited(m, state)
    return None


@models("builtins.open")
def _open(m: Machine, call: Call) -> Value:
    handle = Unknown(role=PLAIN)
    about(handle).path = (call.get(0, "file"),)
    return handle


def _file(value: Value) -> tuple[Slot[None], Value]:
    opened = about(value).path if isinstance(value, Unknown) else None
    return _FILE, opened[0] if opened else value


@models("torch.save")
def _save(m: Machine, call: Call) -> Value:
    saved = call.get(0, "obj")
    _note_wrappers(m, saved, call, 0)
    snapshot = copies.deep(m, saved, call.site)
    for _, one in alternatives(snapshot):
        for part in [one, *one.cells.values()] if isinstance(one, Table) else [one]:
            if isinstance(part, (Module, Unknown)):
                about(part).saved = call.site
    if isinstance(saved, Unknown) and isinstance(snapshot, Unknown) and about(saved).fresh:
        about(snapshot).original = saved  # Later use may show it to be a module.
    m.write(m.process, _file(call.get(1, "f")), snapshot, None)
    contents: dict[str | None, Value] = {None: saved}
    if isinstance(saved, Table):
        contents = {key: m.read(saved, key) for key in saved.cells if isinstance(key, str)}
    contents = {key: m.map(value, lambda one: _as_state(m, one, None, call)) for key, value in contents.items()}
    ranks.note(m, "writes", "", call.site, _file(call.get(1, "f"))[1])
    m.emit(Written(point(m, call.site), _file(call.get(1, "f"))[1], contents))
    return None


@models("pickle.dump")
def _dump(m: Machine, call: Call) -> Value:
    note_pickled(m, call.get(0, "obj"), call)
    m.write(m.process, _file(call.get(1, "file")), copies.deep(m, call.get(0, "obj"), call.site), None)
    return None


@models("joblib.dump")
def _dump_with_joblib(m: Machine, call: Call) -> Value:
    note_pickled(m, call.get(0, "value"), call)
    return None


def note_pickled(m: Machine, value: Value, call: Call, depth: int = 0) -> None:
    def visit(one: Value) -> None:
        if isinstance(one, Module):
            m.emit(Pickled(point(m, call.site), call.name, weights.placement(m, one)))
        elif isinstance(one, (Tensor, Parameter)) or (isinstance(one, Unknown) and tensors.surely(one)):
            m.emit(Pickled(point(m, call.site), call.name, tensors.view(m, one)))
        elif isinstance(one, (Seq, Table, StateDict)) and depth < 3:
            for part in state_keys.values_of(m, one) if isinstance(one, StateDict) else one.values():
                note_pickled(m, m.narrow(part), call, depth + 1)

    m.each(value, visit)


@models("pickle.load")
def _unpickle(m: Machine, call: Call) -> Value:
    saved = m.read(m.process, _file(call.get(0, "file")), None)
    return m.map(saved, lambda one: Unknown() if one is None else copies.deep(m, one, call.site))


def _note_wrappers(m: Machine, value: Value, call: Call, depth: int) -> None:
    def wrapper(one: Value) -> Value:
        if wrappers.kind_of(one) == "OptimizedModule" and isinstance(one, Instance):
            return m.map(wrappers.inner(m, one), wrapper)
        return Marker(wrappers.kind_of(one), one.site) if isinstance(one, Instance) and wrappers.kind_of(one) else None

    value = m.narrow(value)
    tensors.note_read(m, value, call.site)
    if (found := m.map(value, wrapper)) is not None:
        m.emit(Saved(point(m, call.site), found), even_if_expected=True)
    for _, one in alternatives(value) if depth < 3 else ():
        if isinstance(one, (Seq, Table)):
            for part in one.values():
                _note_wrappers(m, part, call, depth + 1)
        elif isinstance(one, Module) and not wrappers.kind_of(one):
            for part in filter(wrappers.kind_of, weights.tree(one)):
                _note_wrappers(m, part, call, 3)


def is_mapped_as_written(node: ir.Call, function: str, open_keywords: bool = True) -> bool:
    """Whether a load is given a `map_location`, or may be. A None that arrives in a variable is the caller's choice."""
    position = LOADERS[function]
    given = [value for name, value in node.keywords if name == "map_location" or (name is None and open_keywords)]
    given += [value for at, value in enumerate(node.args) if at == position or isinstance(value, ir.Starred)]
    path = node.args[0] if node.args else None
    if isinstance(path, ir.Const) and str(path.value).endswith(".safetensors"):
        return True
    return any(not (isinstance(value, ir.Const) and value.value is None) for value in given)


@models(*LOADERS)
def _load(m: Machine, call: Call) -> Value:
    given = call.get(LOADERS[call.name], "map_location")
    target = m.map(given, lambda one: _target(m, one))
    if given is not None:
        target = moves.settle(m, target, call.site, "this load")
    onto_first = given is not None and distributed.every_rank_on_first_gpu(m, target)
    mapped = given is not None or call.node is None or is_mapped_as_written(call.node, call.name, call.open_keywords)
    m.emit(Loaded(point(m, call.site), call.name, mapped, onto_first), even_if_expected=True)
    restoring.note_load(m)
    ranks.note(m, "reads", "", call.site, _file(call.get(0, "f"))[1])

    def place(seen: Value) -> Value:
        moved = seen if given is None else moves.relocate(m, seen, target, call.site)
        return tensors.change(m, moved, lambda t: t._replace(origin=t.origin._replace(how="loaded", site=call.site)))

    def restore(saved: Value) -> Value:
        if isinstance(saved, Unknown) and about(saved).original and saved.role is not roles.MODULE:
            loaded_whole = tensors.wrap(SOME_TENSOR if given is None else place(SOME_TENSOR), sure=False)
            about(loaded_whole).original, about(loaded_whole).saved = about(saved).original, about(saved).saved
            return loaded_whole
        is_followed = saved is not None and (is_module(saved) or not isinstance(saved, Unknown))
        if is_followed and not call.open_keywords:
            loaded = copies.deep(m, saved, call.site, place)
            if isinstance(loaded, Unknown) and isinstance(saved, Unknown):
                about(loaded).saved = about(saved).saved or call.site
            return loaded
        unseen = Unknown() if given is None else tensors.wrap(place(SOME_TENSOR), sure=False)
        about(unseen).read_from = _file(call.get(0, "f"))[1:]
        return unseen

    return m.map(m.read(m.process, _file(call.get(0, "f")), None), restore)


def _target(m: Machine, location: Value) -> Value:
    if isinstance(location, Function):
        body = location.node.body
        params = location.node.params
        returned = body[0].value if len(body) == 1 and isinstance(body[0], ir.Return) else None
        keeps = isinstance(returned, ir.Name) and bool(params) and returned.name == params[0].name
        return devices.HOST if keeps else devices.UNKNOWN_DEVICE
    if isinstance(location, Unknown) and (not devices.looks_like_one(m, location) or location.role is NUMBER):
        return devices.UNKNOWN_DEVICE
    return devices.UNKNOWN_DEVICE if location is None else devices.parse(m, location)


@models_values(StateDict)
class _StateDictModel(ValueModel[StateDict]):
    def method(self, m: Machine, name: str, call: Call) -> Value:
        state = self.value
        if name == "values":
            return m.seq(state_keys.values_of(m, state), "view", exact=False)
        if name == "items":
            return m.seq(
                [m.seq([state_keys.key_of(state), one], "tuple") for one in state_keys.values_of(m, state)],
                "view",
                exact=False,
            )
        if name == "keys":
            return Seq(m.guard, "view", *self.elements(m, call.site))
        if name == "get":
            state_keys.note_lookup(m, call.get(0), state, call.site)
        elif name == "update":
            state_keys.note_matched(m, state_keys.whole_of(m, call.get(0)), state_keys.whole_of(m, state), call.site)
            state_keys.note_replaced(m, state)
        elif name == "pop":
            state_keys.note_edited(m, state)
        return state if name == "copy" else Unknown()

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return m.one_of(tuple((TRUE, tensor) for tensor in state_keys.values_of(m, self.value)))

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        if value is not MISSING and devices_of(value) != frozenset().union(*map(devices_of, self.value.tensors)):
            state_keys.note_replaced(m, self.value)
        return self.escape(m, site)

    def elements(self, m: Machine, site: Site) -> Elements:
        state_keys.note_listed(m, self.value)
        return ((TRUE, state_keys.key_of(self.value)),), False

    def escape(self, m: Machine, site: Site | None) -> bool:
        state_keys.note_edited(m, self.value)
        return True
