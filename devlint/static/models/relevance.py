"""Tell, without running it, that a function has nothing to do with tensors. Most functions in a project have not."""

from __future__ import annotations

import functools

from devlint.knowledge import guesses
from devlint.knowledge.state_dicts import LOADING_METHODS
from devlint.knowledge.torch_api import cuda, layers, operations, ranks, words
from devlint.static import ir
from devlint.static.interpreter import syntax
from devlint.static.interpreter.heap import OPENED, Class, Function, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Api, Choice, Imported, Value, alternatives
from devlint.static.models import signatures
from devlint.static.trace import roles
from devlint.static.trace.evidence import about
from devlint.static.trace.values import DeviceValue, Parameter, StateDict, Tensor

_SIGNS = frozenset(
    {
        *words("to cuda cpu type_as tensor as_tensor from_numpy Tensor Parameter Variable DataLoader Generator save"),
        *words("state_dict load_state_dict step set_rng_state pin_memory spawn where sample rsample cat stack"),
        *words("pad_sequence pack_padded_sequence default_collate set_default_device set_default_tensor_type"),
        *(name.rpartition(".")[2] for name in (*cuda.LOADERS, *operations.FACTORIES)),
        *operations.SIZED_FACTORIES,
        *operations.LEGACY_TYPES,
        *operations.TENSOR_ONLY_METHODS,
        *layers.KNOWN,
        *layers.MODULE_ONLY_METHODS,
        *cuda.CUDA_ONLY,
        *cuda.COLLECTIVES,
        *ranks.WAITING_NAMES,
    }
)
_MAKES_A_TENSOR = frozenset(
    [
        *words("tensor as_tensor from_numpy Tensor"),
        *operations.FACTORIES,
        *operations.SIZED_FACTORIES,
        *operations.LEGACY_TYPES,
    ]
)
_REGISTERS = words("Parameter Buffer register_buffer")
_RESULTS = words(
    "parse_args parse_known_args safe_load device is_available device_count getenv init_process_group get_rank"
)
_TELLING_STORES = words("environ data")
_ENTRY_POINTS = words("forward __getitem__")
_MOVES = words("to cuda cpu to_empty type_as _apply set_device set_default_device")


def matters(m: Machine, function: Function, depth: int = 0, strictly: bool = True) -> bool:
    """Whether it is worth running when nothing that it is given has to do with a device.

    Unless `strictly`, it also matters if its result may be an option, a device, or an object that holds tensors.
    """
    node = function.node
    summary = syntax.summarise(node.body)
    if not strictly and (not _RESULTS.isdisjoint(summary.calls) or _builds_something(node, summary)):
        return True
    if not strictly and m.program.has_registry and node.body and isinstance(node.body[-1], ir.Return):
        return True
    if not _SIGNS.isdisjoint(summary.calls) or summary.attributes & _TELLING_STORES or node.name in _ENTRY_POINTS:
        return True
    if signatures.is_command(function) or any(guesses.fits(guesses.DEVICE, param.name) for param in node.params):
        return True
    if any(signatures.role_of(m, function, param.annotation) in (roles.TENSOR, roles.DEVICE) for param in node.params):
        return True
    methods = {} if function.owner is None else function.owner.cells
    if strictly and not depth and any(name in methods for name in LOADING_METHODS):
        return True  # It may keep tensors that a load replaces.
    if isinstance(constructor := methods.get("__init__"), Function):
        if _copies_a_device(function, constructor):
            return True
        built = syntax.summarise(constructor.node.body)
        if m.domain.may_move(constructor.node.body) or (
            not depth and strictly and not _MAKES_A_TENSOR.isdisjoint(built.calls)
        ):
            return True
    for name in summary.calls:
        for _, callee in alternatives(
            methods.get(name) or function.closure.cells.get(name) or function.closure.unit.cells.get(name)
        ):
            if isinstance(callee, Api) and callee.name.startswith("torch."):
                return True
            if isinstance(callee, Imported) and "shape" in summary.reads and ("", name) in summary.callees:
                return True  # A helper in another file may make a tensor for it.
            if isinstance(callee, Class) and not _SIGNS.isdisjoint(syntax.summarise(callee.node.body).calls):
                return True
            if isinstance(callee, Function) and depth < 2 and callee is not function and matters(m, callee, depth + 1):
                return True
    return False


def _copies_a_device(method: Function, constructor: Function) -> bool:
    """Whether it may build another object of its class, which takes a device."""
    own = ("type", "__class__", method.owner.node.name if method.owner else "")
    builds = not syntax.summarise(method.node.body).calls.isdisjoint(own)
    return builds and any(guesses.fits(guesses.DEVICE, param.name) for param in constructor.node.params)


def _makes_bare_tensor(cls: Class) -> bool:
    """Whether the class, or a helper beside it, seems to make a tensor that has no device and is not registered."""
    called = [cls.frame.unit.cells.get(name) for owner, name in syntax.summarise(cls.node.body).callees if not owner]
    bodies = [cls.node.body, *(helper.node.body for helper in called if isinstance(helper, Function))]
    return any(map(_has_bare_factory, bodies))


def may_keep_an_input(m: Machine, method: Function) -> bool:
    """Whether it may store an argument, which another method may combine with a tensor that has no device."""
    summary = syntax.summarise(method.node.body)
    stores = len(method.node.params) > 1 and bool(summary.attributes or "append" in summary.calls)
    return stores and method.owner is not None and makes_bare_tensor(m, method.owner)


def makes_bare_tensor(m: Machine, cls: Class) -> bool:
    return m.once(("makes", cls), functools.partial(_makes_bare_tensor, cls))


def may_miss_a_device(function: Function) -> bool:
    """Whether it makes a tensor with no device, and has arguments that the tensor may meet."""
    node = function.node
    return node.name != "__init__" and len(node.params) > (function.owner is not None) and _has_bare_factory(node.body)


def makes_a_tensor(body: ir.Block) -> bool:
    return not _MAKES_A_TENSOR.isdisjoint(syntax.summarise(body).calls)


def _has_bare_factory(body: ir.Block) -> bool:
    if not makes_a_tensor(body):
        return False
    calls = [node for node in syntax.walk(body) if isinstance(node, ir.Call)]
    registered = {one.id for call in calls if syntax.last_name(call) in _REGISTERS for one in call.args}
    return any(
        syntax.last_name(call) in _MAKES_A_TENSOR
        and call.id not in registered
        and not any(name in ("device", None) for name, _ in call.keywords)
        for call in calls
    )


def _builds_something(node: ir.FunctionDef, summary: syntax.Summary) -> bool:
    """Whether it returns a value, and calls what is named like a class, other than to raise it."""
    returns = bool(node.body) and isinstance(node.body[-1], ir.Return | ir.If)
    return returns and any(
        guesses.is_class(name) and not name.endswith(("Error", "Exception", "Path")) for name in summary.calls
    )


def may_trade_cpu_tensors(m: Machine, child: Class) -> bool:
    """Whether this submodule, or the module that is building it, makes a tensor that the other could get."""
    parent = m.frame.receiver.cls if isinstance(m.frame.receiver, Instance) else None
    return any(makes_bare_tensor(m, cls) for cls in (child, parent) if cls)


def worth_following(m: Machine, function: Function, given: list[Value], often_idle: bool) -> bool:
    return any(map(_concerns_devices, given)) or (not often_idle and matters(m, function, strictly=False))


def _concerns_devices(value: Value) -> bool:
    for _, one in alternatives(value):
        if isinstance(one, (Tensor, Parameter, DeviceValue, Function, StateDict)) or one in ("cuda", "cpu"):
            return True
        if isinstance(one, Instance) and (
            one.base or type(one) is not Instance or one.cells.keys() <= {OPENED} or _holds_any(one)
        ):
            return True
        if isinstance(one, Unknown) and (
            about(one).view or about(one).weights or one.role in (roles.TENSOR, roles.DEVICE)
        ):
            return True
        if isinstance(one, (Seq, Table)) and _holds_any(one):
            return True
    return False


def _holds_any(holder: Seq | Table | Instance) -> bool:
    parts = holder.values() if isinstance(holder, Seq) else holder.cells.values()
    return any(
        isinstance(part, (Tensor, Parameter, DeviceValue, Choice, Instance, Seq, Table, StateDict)) for part in parts
    )


def may_move(block: ir.Block) -> bool:
    """Whether it calls something that is named like a move. A bare `type` is the built-in."""
    summary = syntax.summarise(block)
    return not _MOVES.isdisjoint(summary.calls) or ("type" in summary.calls and "type" in summary.reads)
