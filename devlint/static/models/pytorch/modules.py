"""The methods and attributes that every nn.Module has."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers, libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, containers, escapes, facts, truth
from devlint.static.interpreter.conditions import FREE, TRUE
from devlint.static.interpreter.heap import CONTENTS, OPENED, PLAIN, Function, Instance, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models_class
from devlint.static.interpreter.values import MISSING, Bound, Method, Value, among, is_constant
from devlint.static.models.pytorch import (
    checkpoints,
    construction,
    defaults,
    devices,
    factories,
    forward,
    module_moves,
    moves,
    optimizers,
    process,
    tensors,
    weights,
    wrappers,
)
from devlint.static.trace import roles
from devlint.static.trace.evidence import about
from devlint.static.trace.values import (
    INITIAL,
    META,
    TENSOR,
    AnyModule,
    Marker,
    Module,
    Mover,
    Parameter,
    Tensor,
    devices_of,
)

_ROOT = "torch.nn.Module"
_CASTS = {"float": "torch.float32", "double": "torch.float64", "half": "torch.float16", "bfloat16": "torch.bfloat16"}
_CHAINED = frozenset(["train", "eval", "requires_grad_", "share_memory", "apply"])
REGISTRIES = ("_modules", "_parameters", "_buffers")
_BUFFER = Slot(None)  # With a name: the kind of buffer that is registered under it.
_UNNAMED = Slot(None)  # With a site: what was registered there under a computed name.
_UNRANKED = weights.UNSEEN._replace(rank=None)
_UNMATERIALISED = frozenset([INITIAL, META])


@models_class(*(layers.KNOWN - layers.WRAPPERS.keys()), prefix="torch.nn.")
class TorchModule(Module):
    @staticmethod
    def ancestors_of(base: str) -> tuple[str, ...]:
        return () if base in ("", _ROOT) else (_ROOT,)

    @staticmethod
    def defines(base: str, name: str) -> bool:
        if name == "forward":
            return base.startswith("torch.nn.") and base != _ROOT and not base.endswith(("List", "Dict"))
        return bool(base) and (name == "__init__" or (base == _ROOT and name in layers.MODULE_METHODS))

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        own, contents = about(self).weights, CONTENTS.of(self)
        if name in layers.MODULE_METHODS:
            return Method(self, name)
        if name == "training":
            return truth.as_value(m, facts.ask(m, attributes.named(m, self, name), "is true", FREE))
        if name in layers.WEIGHT_ATTRIBUTES and own is not None and self.kind:
            return own
        if name in ("encoder", "decoder") and self.kind == "Transformer":
            half = TorchModule(self.birth, self.site, f"torch.nn.Transformer{name.title()}")
            half.cells["layers"] = layer = TorchModule(self.birth, self.site, f"{half.base}Layer")
            about(layer).weights, layer.cells["batch_first"] = own, self.cells.get("batch_first")
            return half
        if isinstance(contents, Table) and name in contents.cells:
            return m.read(contents, name)
        if name in REGISTRIES:
            self.escape(m, None)
        elif name == "module":
            wrappers.note_read(m, self, name, node)
        return MISSING

    def store(self, m: Machine, name: str, value: Value, site: Site, node: ir.Attribute | None) -> bool:
        kind = self.cells.get((_BUFFER, name))
        if kind is not None and value is not None and not isinstance(value, Parameter):
            value = factories.as_weights(m, value, kind)
        elif name in layers.WEIGHT_ATTRIBUTES and about(self).weights is not None and self.kind:
            tensors.note_leaf_use(m, value, "attribute", site)
            if name.startswith("running_") and devices_of(value):
                value = factories.as_weights(m, value, "buffer")
        elif not isinstance(value, (Parameter, Module)) and not (is_constant(value) and not devices.names_one(value)):
            m.set(self, (module_moves.STORED, name), site)
            if any(one.unleafed and one.unleafed[1] for one in among(value, Tensor)):
                tensors.note_leaf_use(m, value, "attribute", site)
        if isinstance(value, Unknown):
            value.owner = value.owner or self
        m.write(self, name, value, Unknown() if self.open else MISSING)
        return True

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__":
            construction.initialise(m, self, call)
            return None
        if name in layers.MODULE_METHODS or name in ("__call__", "__getattr__", "__setattr__"):
            return method(m, self, name, call)
        return calls.call_modelled(m, CONTENTS.of(self), name, call) if CONTENTS in self.cells else MISSING

    def call(self, m: Machine, call: Call) -> Value:
        return forward.call(m, self, call)

    def escape(self, m: Machine, site: Site | None) -> bool:
        module_moves.lose(m, self, site)
        return True

    def lasts(self) -> bool:
        return True  # A model that is assigned again is nearly always the same one, moved or wrapped.


@models_class(*libraries.MODULE_BASES)
class ModuleWithDevice(TorchModule):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        if name != "device":
            return super().attribute(m, name, node)
        return devices.of_tensor(m, weights.placement(m, self))


def method(m: Machine, module: AnyModule, name: str, call: Call) -> Value:
    if name in ("forward", "__call__"):
        if isinstance(module, Unknown):
            return forward.call_unknown(m, module, call)
        return forward.built_in(m, module, call) if name == "forward" else forward.call(m, module, call)
    if name in moves.MOVES or name in ("type", "to_empty"):
        _move(m, module, name, call)
        return module
    if name in _CASTS:
        wrappers.note_cast(m, weights.of(m, module), _CASTS[name], call.site)
        module_moves.cast(m, module, name == "double", call.site)
        return module
    if name in _CHAINED:
        if name in ("train", "eval"):
            process.EVALUATING.set(m, m.process, name == "eval")
        if name == "apply" and _moves(m, call.get(0)):
            escapes.escape(m, module, call.site)
        return module
    if name == "_apply":
        if isinstance(mover := call.get(0, "fn"), Mover):
            module_moves.move(m, module, mover.target, mover.site, None, own_apply=False)
        else:
            escapes.escape(m, module, call.site)
        return module
    if name.endswith(("parameters", "buffers", "children", "modules")):
        return _listing(m, module, name)
    if name == "state_dict":
        return checkpoints.state_dict(m, module, call)
    if name == "load_state_dict":
        return checkpoints.load_state_dict(m, module, call)
    if name.endswith("_hook") and "state_dict" in name:
        wrappers.RENAMES_KEYS.set(m, module, True)
    elif name.endswith("_hook") and _moves(m, call.get(0, "hook")):
        wrappers.MOVES_INPUT.set(m, module, True)
    elif name == "register_forward_hook" and not call.keywords.keys() - {"hook"}:
        m.write(module, forward.HOOK, call.get(0, "hook"), None)
    if isinstance(module, Module) and name.startswith(("register_", "add_", "__setattr__")) and "hook" not in name:
        _register(m, module, name, call)
    if name == "__getattr__" and isinstance(module, Module) and isinstance(key := call.get(0), str):
        return m.read(module, key, Unknown())
    return Unknown()


def _moves(m: Machine, function: Value) -> bool:
    function = function.function if isinstance(function, Bound) else function
    return not isinstance(function, Function) or m.domain.may_move(function.node.body)


def _move(m: Machine, module: AnyModule, name: str, call: Call) -> None:
    asked = moves.request(m, "to" if name == "to_empty" else name, call)
    if asked.dtype is not None:
        wrappers.note_cast(m, weights.of(m, module), asked.exact_dtype, call.site)
        module_moves.cast(m, module, asked.dtype == "float64", call.site)
    if asked.target is None:
        return
    escapes.escape(m, about(module).any_of, call.site)
    target = moves.settle(m, asked.target, call.site, f"`.{name}()`")
    if name == "to_empty":
        found = weights.of(m, module)
        real = [one for one in found if not devices_of(m.read(one, TENSOR)) & _UNMATERIALISED]
        optimizers.note_replaced(m, [one for one in found if one not in real], Marker("to_empty", call.site))
        for one in found:
            m.write(one, TENSOR, moves.relocate(m, m.read(one, TENSOR), target, call.site))
    defaults.note_default_used(m, module, target)
    module_moves.move(m, module, target, call.site, call.receiver_node)
    if isinstance(module, Module) and module.open and module.cls is not None and not m.constructing:
        escapes.escape_attributes(m, module)  # The unread base may move plain attributes too.


def _listing(m: Machine, module: AnyModule, name: str) -> Value:
    found: list[Value]
    if name.endswith(("parameters", "buffers")):
        every = weights.of(m, module)
        wanted = [one for one in every if (one.kind == "parameter") == name.endswith("parameters")]
        if not wanted and isinstance(module, Module) and name.endswith("parameters"):
            unseen = about(module).weights or Parameter(TRUE, module.cells.get(weights.PLACED, _UNRANKED))
            about(module).weights, wanted = unseen, [unseen]
        found = list(weights.grouped(m, wanted or every))
    elif name.endswith("children") and (layer := weights.part_of(module)) is not None:
        found = [layer]
    elif name.endswith("children") and isinstance(module, Module) and not module.open:
        found = [one for one in weights.registered(module) if not isinstance(one, Parameter)]
    else:
        # Any submodule. What is done to it is not followed, so a loop that may move one loses track of them all.
        part = Unknown(role=roles.MODULE)
        about(part).any_of = module
        found = [part]
    if name.startswith("named_"):
        found = [m.seq([Unknown(role=PLAIN), one], "tuple") for one in found]
    return m.seq(found or [Unknown()], "generator", exact=False)


def _register(m: Machine, module: Module, method_name: str, call: Call) -> None:
    name, value = call.get(0, "name"), call.get(1, "tensor", "param", "module")
    if method_name == "register_buffer":
        kind = "transient" if call.get(2, "persistent") is False else "buffer"
        if isinstance(name, str):
            m.set(module, (_BUFFER, name), kind)
        else:
            value = factories.as_weights(m, value, kind)
    contents = module.cells.get(CONTENTS)
    if isinstance(contents, Seq) and method_name == "add_module":
        containers.extend(m, contents, m.seq([value]))
    elif isinstance(name, str):
        attributes.store(m, module, name, value, call.site)
    else:
        register_unnamed(m, module, value, call.site)


def register_unnamed(m: Machine, module: Module, value: Value, site: Site) -> None:
    """Register something under a computed name."""
    if not isinstance(value, Instance):
        OPENED.set(m, module, True)
    m.set(module, (_UNNAMED, site), value)


def unnamed(m: Machine, module: Module) -> Value:
    """What a computed name reads, if such names have been set."""
    found = [(TRUE, value) for key, value in module.cells.items() if isinstance(key, tuple) and key[0] == _UNNAMED]
    return m.one_of(tuple(found)) if found else None
