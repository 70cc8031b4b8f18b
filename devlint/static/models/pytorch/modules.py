"""The methods and attributes that every nn.Module has."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers, libraries
from devlint.static.diagnostic import Site
from devlint.static.interpreter import arguments, attributes, containers, escapes, syntax
from devlint.static.interpreter.conditions import FREE, TRUE
from devlint.static.interpreter.heap import CONTENTS, TENSOR, Function, Instance, Module, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import (
    INITIAL,
    META,
    MISSING,
    SOME_TENSOR,
    Bound,
    Marker,
    Method,
    Mover,
    Tensor,
    Value,
    is_constant,
)
from devlint.static.models.pytorch import (
    checkpoints,
    construction,
    devices,
    factories,
    forward,
    host,
    moves,
    optimizers,
    tensor_methods,
    tensors,
    weights,
    wrappers,
)

_CASTS = {"float": "torch.float32", "double": "torch.float64", "half": "torch.float16", "bfloat16": "torch.bfloat16"}
_CHAINED = frozenset(["train", "eval", "requires_grad_", "share_memory", "apply"])


def attribute(m: Machine, module: Instance, name: str) -> Value:
    if name in layers.MODULE_METHODS:
        return Method(module, name)
    if name == "training":
        return m.choose(module.derived.setdefault("#training", m.logic.fact(FREE)), True, False)
    if name in layers.WEIGHT_ATTRIBUTES and module.weights is not None and module.api.startswith("torch.nn."):
        return module.weights
    if name in ("encoder", "decoder") and module.api == "torch.nn.Transformer":
        half = Instance(module.birth, None, "torch.nn.TransformerEncoderLayer", module.site)
        half.is_module, half.weights = True, module.weights
        return half
    if name == "device" and module.api == "lightning.LightningModule" and _is_being_built(m, module):
        return host.DEFAULT
    if name == "device" and (module.api in libraries.MODULE_BASES or module.api == "#pretrained"):
        return devices.of_tensor(m, weights.placement(m, module))
    if (name, module.api) in (("generate", "#pretrained"), ("update", "#metric")):
        return Method(module, "forward")
    contents = module.cells.get(CONTENTS)
    if isinstance(contents, Table) and name in contents.cells:
        return m.read(contents, name)
    if name in ("_modules", "_parameters", "_buffers"):
        escapes.escape(m, module, None)
    return MISSING


def _is_being_built(m: Machine, module: Instance) -> bool:
    in_constructor = bool(m.active) and m.active[-1].name == "__init__" and m.frame.receiver is module
    return in_constructor and weights.PLACED not in module.cells


def store(m: Machine, module: Instance, name: str, value: Value, site: Site) -> None:
    kind = module.cells.get(("#buffer", name))
    if kind is not None and value is not None and not isinstance(value, Parameter):
        value = factories.as_weights(m, value, kind)
    elif name in layers.WEIGHT_ATTRIBUTES and module.weights is not None and module.api.startswith("torch.nn."):
        tensor_methods.note_leaf_use(m, value, "attribute", site)
        if name.startswith("running_") and tensors.devices_of(value):
            value = factories.as_weights(m, value, "buffer")
    elif (
        not isinstance(value, Parameter)
        and not getattr(value, "is_module", False)
        and not (is_constant(value) and not devices.names_one(value))
    ):
        m.set(module, ("#stored", name), site)
        if any(isinstance(one, Tensor) and one.unleafed and one.unleafed[1] for _, one in alternatives(value)):
            tensor_methods.note_leaf_use(m, value, "attribute", site)
    if isinstance(value, Unknown):
        value.derived.setdefault("#owner", module)
    m.write(module, name, value, Unknown() if module.open else MISSING)


def method(m: Machine, module: Module, name: str, call: Call) -> Value:
    if name in ("forward", "__call__"):
        if isinstance(module, Unknown):
            return forward.call_unknown(m, module, call)
        return forward.built_in(m, module, call) if name == "forward" else forward.call(m, module, call)
    if name in moves.MOVES or name in ("type", "to_empty"):
        _move(m, module, name, call)
        return module
    if name in _CASTS:
        wrappers.note_cast(m, weights.of(m, module), _CASTS[name], call.site)
        weights.cast(m, module, name == "double", call.site)
        return module
    if name in _CHAINED:
        if name == "apply" and _moves(call.get(0)):
            escapes.escape(m, module, call.site)
        return module
    if name == "_apply":
        if isinstance(mover := call.get(0, "fn"), Mover):
            weights.move(m, module, mover.target, mover.site, None, own_apply=False)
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
        m.set(module, wrappers.RENAMES_KEYS, True)
    elif name.endswith("_hook") and _moves(call.get(0, "hook")):
        m.set(module, "#hooked", True)
    elif name == "register_forward_hook" and not call.keywords.keys() - {"hook"}:
        m.write(module, forward.HOOK, call.get(0, "hook"), None)
    if isinstance(module, Instance) and name.startswith(("register_", "add_", "__setattr__")) and "hook" not in name:
        _register(m, module, name, call)
    if name == "__getattr__" and isinstance(module, Instance) and isinstance(key := call.get(0), str):
        return m.read(module, key, Unknown())
    return Unknown()


def _moves(function: Value) -> bool:
    function = function.function if isinstance(function, Bound) else function
    return not isinstance(function, Function) or syntax.summarise(function.node.body).moves


def _move(m: Machine, module: Module, name: str, call: Call) -> None:
    asked = moves.request(m, "to" if name == "to_empty" else name, call)
    if asked.dtype is not None:
        wrappers.note_cast(m, weights.of(m, module), asked.exact_dtype, call.site)
        weights.cast(m, module, asked.dtype == "float64", call.site)
    if asked.target is None:
        return
    if "#any of" in module.derived:
        escapes.escape(m, module.derived["#any of"], call.site)
    target = moves.settle(m, asked.target, call.site, f"`.{name}()`")
    if name == "to_empty":
        found = weights.of(m, module)
        real = [one for one in found if not tensors.devices_of(m.read(one, TENSOR)) & _UNMATERIALISED]
        optimizers.note_replaced(m, [one for one in found if one not in real], Marker("to_empty", call.site))
        for one in found:
            m.write(one, TENSOR, moves.relocate(m, m.read(one, TENSOR), target, call.site))
    arguments.note_default_used(m, module, target)
    weights.move(m, module, target, call.site, call.receiver_node)
    if isinstance(module, Instance) and module.open and module.cls is not None and not m.constructing:
        escapes.escape_attributes(m, module)  # The unread base may move plain attributes too.


_UNMATERIALISED = frozenset([INITIAL, META])


def _listing(m: Machine, module: Module, name: str) -> Value:
    found: list[Value]
    if name.endswith(("parameters", "buffers")):
        every = weights.of(m, module)
        wanted = [one for one in every if (one.kind == "parameter") == name.endswith("parameters")]
        if not wanted and isinstance(module, Instance) and name.endswith("parameters"):
            module.weights = module.weights or Parameter(TRUE, module.cells.get(weights.PLACED, _UNSEEN))
            wanted = [module.weights]
        found = list(weights.grouped(m, wanted or every))
    elif name.endswith("children") and (layer := construction.part_of(module)) is not None:
        found = [layer]
    elif name.endswith("children") and isinstance(module, Instance) and not module.open:
        found = [one for one in weights.registered(module) if not isinstance(one, Parameter)]
    else:
        # Any submodule. What is done to it is not followed, so a loop that may move one loses track of them all.
        part = Unknown(role="module")
        part.derived["#any of"] = module
        found = [part]
    if name.startswith("named_"):
        found = [m.seq([Unknown(role="plain"), one], "tuple") for one in found]
    return m.seq(found or [Unknown()], "generator", exact=False)


_UNSEEN = SOME_TENSOR._replace(device=INITIAL, origin=SOME_TENSOR.origin._replace(weights=True))


def _register(m: Machine, module: Instance, method_name: str, call: Call) -> None:
    name, value = call.get(0, "name"), call.get(1, "tensor", "param", "module")
    if method_name == "register_buffer":
        kind = "transient" if call.get(2, "persistent") is False else "buffer"
        if isinstance(name, str):
            m.set(module, ("#buffer", name), kind)
        else:
            value = factories.as_weights(m, value, kind)
    contents = module.cells.get(CONTENTS)
    if isinstance(contents, Seq) and method_name == "add_module":
        containers.extend(m, contents, m.seq([value]))
    elif isinstance(name, str):
        attributes.store(m, module, name, value, call.site)
    else:
        register_unnamed(m, module, value, call.site)


def register_unnamed(m: Machine, module: Instance, value: Value, site: Site) -> None:
    """Register something under a computed name."""
    module.open = module.open or not isinstance(value, Instance)
    m.set(module, ("#unnamed", site), value)


def unnamed(m: Machine, module: Instance) -> Value:
    """What a computed name reads, if such names have been set."""
    found = [(TRUE, value) for key, value in module.cells.items() if isinstance(key, tuple) and key[0] == "#unnamed"]
    return m.one_of(tuple(found)) if found else None
