"""Saving and loading."""

from __future__ import annotations

from devlint.knowledge.torch_api.cuda import LOADERS
from devlint.static import ir
from devlint.static.interpreter.heap import TENSOR, Function, Instance, Module, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import SOME, SOME_TENSOR, Marker, StateDict, Tensor, Value
from devlint.static.models.pytorch import copies, devices, host, moves, optimizers, tensors, weights, wrappers
from devlint.static.trace.events import EarlierFile, Loaded, Saved, WeightsLoaded, Written

_FILE = "#file"


def state_dict(m: Machine, module: Module, call: Call) -> Value:
    if isinstance(module, Unknown) and module.role != "module" and module.weights is None:
        return Unknown(name="state_dict")
    found = tuple(tensors.view(m, group) for group in weights.grouped(m, weights.of(m, module))) or (SOME_TENSOR,)
    prefix = None if call.values() else wrappers.prefix(m, module)
    return m.map(prefix, lambda one: StateDict(one.what if isinstance(one, Marker) else None, found, call.site))


def load_state_dict(m: Machine, module: Module, call: Call) -> Value:
    given = call.get(0, "state_dict")
    state = m.map(given, lambda one: _as_state(m, one, module, call))
    assigns = call.get(2, "assign", default=Unknown() if call.open_keywords else False)
    is_module = isinstance(module, Instance) or module.role == "module" or module.weights is not None
    found = weights.of(m, module) if is_module else []
    on_meta = None
    if assigns is False:
        seen = (m.read(one, TENSOR) for one in found)
        on_meta = next((one for one in seen if any(d.kind == "meta" for d in tensors.devices_of(one))), None)
        _note_weights_only(m, call, is_module)
    lenient = call.get(1, "strict", default=True) is False
    earlier = source_of(given)
    if earlier is not None and any(
        one.cells or ("edited", one) in m.memo for one in (given, earlier.whole) if isinstance(one, Unknown)
    ):
        earlier = None  # Its keys may have been renamed.
    m.emit(WeightsLoaded(m.point(call.site), wrappers.prefix(m, module), state, lenient, on_meta, earlier))
    if assigns is True:
        optimizers.note_replaced(m, found, Marker("assign=True", call.site))
    if assigns is not False:
        source = (
            given.tensors[0] if isinstance(given, StateDict) and len(given.tensors) == 1 else tensors.view(m, given)
        )
        source = tensors.change(m, source if assigns is True else None, _as_weights)
        for one in found:
            if one.kind != "transient":
                m.write(one, TENSOR, source)
    return Unknown()


def source_of(value: Value) -> EarlierFile | None:
    """The file that a value was read from, whole or by one key, if this run did not write that file."""
    if not isinstance(value, Unknown):
        return None
    if _FILE in value.derived:
        return EarlierFile(value.derived[_FILE], None, value)
    whole = value.parents[0] if len(value.parents) == 1 and value.name else None
    return EarlierFile(whole.derived[_FILE], value.name, whole) if whole and _FILE in whole.derived else None


def note_keys_seen(m: Machine, value: Value) -> None:
    """Code that looks at a state dict's keys, or is not followed, may allow for their prefix."""
    if isinstance(value, StateDict) or source_of(value) is not None:
        m.memo["edited", value] = True


def keys_read(whole: Unknown) -> set[str]:
    parts = (part for part in whole.derived.values() if isinstance(part, Unknown))
    return {part.name for part in parts if part.name and part.parents == (whole,)}


def _as_weights(tensor: Tensor) -> Value:
    return Tensor(tensor.device, SOME, tensor.origin._replace(weights=True))


def _as_state(m: Machine, value: Value, module: Module | None, call: Call) -> Value:
    if isinstance(value, StateDict):
        return None if ("edited", value) in m.memo else value
    if not isinstance(value, Instance | Unknown):
        return None
    original = value.derived.get("#original", value)
    is_module = original.is_module if isinstance(original, Instance) else original.role == "module"
    whole = is_module or (original is module and original is not value)
    return Marker("module", value.derived.get("#saved", value.site or call.site)) if whole else None


def _note_weights_only(m: Machine, call: Call, is_module: bool) -> None:
    """A load that is written as the argument here can go to the CPU with no change in behaviour."""
    node = call.node_of(0, "state_dict")
    while isinstance(node, ir.Subscript):
        node = node.value
    last = m.events[-1] if m.events else None
    if is_module and node is not None and isinstance(last, Loaded) and last.point.site == m.site(node):
        m.events[-1] = last._replace(only_weights=True)


@models("torch.nn.modules.utils.consume_prefix_in_state_dict_if_present")
def _strip_prefix(m: Machine, call: Call) -> Value:
    for _, state in alternatives(call.get(0, "state_dict")):
        m.memo["edited", state] = True
    return None


@models("builtins.open")
def _open(m: Machine, call: Call) -> Value:
    handle = Unknown(role="plain")
    handle.derived["#path"] = call.get(0, "file")
    return handle


def _file(value: Value) -> tuple[str, Value]:
    return "file", value.derived.get("#path", value) if isinstance(value, Unknown) else value


@models("torch.save")
def _save(m: Machine, call: Call) -> Value:
    saved, node = call.get(0, "obj"), call.node_of(0, "obj")
    _note_wrappers(m, saved, node, call, 0)
    snapshot = copies.deep(m, saved, call.site)
    for _, one in alternatives(snapshot):
        for part in [one, *one.cells.values()] if isinstance(one, Table) else [one]:
            if isinstance(part, Instance | Unknown):
                part.derived["#saved"] = call.site
    if isinstance(saved, Unknown) and isinstance(snapshot, Unknown) and "#fresh" in saved.derived:
        snapshot.derived["#original"] = saved  # Later use may show it to be a module.
    m.write(m.host, _file(call.get(1, "f")), snapshot, None)
    contents: dict[str | None, Value] = {None: saved}
    if isinstance(saved, Table):
        contents = {key: m.read(saved, key) for key in saved.cells if isinstance(key, str)}
    contents = {key: m.map(value, lambda one: _as_state(m, one, None, call)) for key, value in contents.items()}
    m.emit(Written(m.point(call.site), _file(call.get(1, "f"))[1], contents))
    return None


@models("pickle.dump")
def _dump(m: Machine, call: Call) -> Value:
    m.write(m.host, _file(call.get(1, "file")), copies.deep(m, call.get(0, "obj"), call.site), None)
    return None


@models("pickle.load")
def _unpickle(m: Machine, call: Call) -> Value:
    saved = m.read(m.host, _file(call.get(0, "file")), None)
    return m.map(saved, lambda one: Unknown() if one is None else copies.deep(m, one, call.site))


def _note_wrappers(m: Machine, value: Value, node: ir.Expr | None, call: Call, depth: int) -> None:
    def wrapper(one: Value) -> Value:
        if wrappers.kind_of(one) == "OptimizedModule" and isinstance(one, Instance):
            return m.map(wrappers.inner(m, one), wrapper)
        return Marker(wrappers.kind_of(one), one.site) if isinstance(one, Instance) and wrappers.kind_of(one) else None

    value = m.narrow(value)
    tensors.note_read(m, value, call.site)
    if (found := m.map(value, wrapper)) is not None:
        m.emit(Saved(m.point(call.site), found, node))
    for _, one in alternatives(value) if depth < 3 else ():
        if isinstance(one, Table):
            items = node.items if isinstance(node, ir.DictDisplay) else ()
            nodes = {key.value: part for key, part in items if isinstance(key, ir.Const)}
            for key, part in one.cells.items():
                _note_wrappers(m, part, nodes.get(key), call, depth + 1)  # type: ignore[call-overload]
        elif isinstance(one, Instance) and one.is_module and not wrappers.kind_of(one):
            for part in weights.tree(one):
                if wrappers.kind_of(part):
                    _note_wrappers(m, part, None, call, 3)
        elif isinstance(one, Seq):
            for _, part in one.contents[0]:
                _note_wrappers(m, part, None, call, depth + 1)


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
    onto_first = given is not None and host.every_rank_on_first_gpu(m, target)
    mapped = given is not None or call.node is None or is_mapped_as_written(call.node, call.name, call.open_keywords)
    m.emit(Loaded(m.point(call.site), call.name, mapped, onto_first_gpu=onto_first))

    def place(seen: Value) -> Value:
        moved = seen if given is None else moves.relocate(m, seen, target, call.site)
        return tensors.change(m, moved, lambda t: t._replace(origin=t.origin._replace(how="loaded", site=call.site)))

    def restore(saved: Value) -> Value:
        if isinstance(saved, Unknown) and "#original" in saved.derived and saved.role != "module":
            loaded_whole = tensors.wrap(SOME_TENSOR if given is None else place(SOME_TENSOR), sure=False)
            loaded_whole.derived.update(saved.derived)
            return loaded_whole
        if saved is not None and not (isinstance(saved, Unknown) and saved.role != "module") and not call.open_keywords:
            loaded = copies.deep(m, saved, call.site, place)
            if isinstance(loaded, Unknown) and isinstance(saved, Unknown):
                loaded.derived["#saved"] = saved.derived.get("#saved", call.site)
            return loaded
        unseen = Unknown() if given is None else tensors.wrap(place(SOME_TENSOR), sure=False)
        unseen.derived[_FILE] = _file(call.get(0, "f"))[1]
        return unseen

    return m.map(m.read(m.host, _file(call.get(0, "f")), None), restore)


def _target(m: Machine, location: Value) -> Value:
    if isinstance(location, Function):
        body = location.node.body
        params = location.node.params
        returned = body[0].value if len(body) == 1 and isinstance(body[0], ir.Return) else None
        keeps = isinstance(returned, ir.Name) and bool(params) and returned.name == params[0].name
        return devices.HOST if keeps else devices.UNKNOWN_DEVICE
    if isinstance(location, Unknown) and (not devices.looks_like_one(location) or location.role == "number"):
        return devices.UNKNOWN_DEVICE
    return devices.UNKNOWN_DEVICE if location is None else devices.parse(m, location)
