"""What can still be said of values that are not known: their parts, their methods, and what calling them gives."""

from __future__ import annotations

import re
from collections.abc import Hashable

from devlint.knowledge.torch_api import layers, libraries, operations
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, escapes, facts, strings, syntax
from devlint.static.interpreter.conditions import FREE, TRUE
from devlint.static.interpreter.heap import REST, TENSOR, Instance, Role, Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, SOME, SOME_TENSOR, Array, Choice, Tensor, Value, is_constant
from devlint.static.models import library_calls
from devlint.static.models.libraries import arrays
from devlint.static.models.pytorch import (
    batches,
    checkpoints,
    construction,
    devices,
    forward,
    host,
    modules,
    moves,
    optimizers,
    tensor_methods,
    tensors,
    weights,
)

_MODEL_NAME = re.compile(r"(model|net|network|coder|generator|discriminator|criterion)$", re.IGNORECASE)
_LOSS_NAME = re.compile(r"criterion|loss_f(n|unc|unction)?")
_STRING_METHODS = frozenset(["lower", "strip", "startswith"])
_PURE_METHODS = frozenset(["split", "endswith", "replace", "upper", "format", "join", "keys", "resolve", "with_suffix"])
_MAYBE_MOVED = "#maybe moved"  # `.to()` was called on it, which moves some containers in place.


def named(m: Machine, owner: Hashable, name: str) -> Unknown:
    unknown: Unknown = m.memo.setdefault(("attribute", owner, name), Unknown(name=name))
    return unknown


def file_test(m: Machine, path: Value) -> Value:
    return m.choose(facts.ask(m, strings.computed_from(m, "file", [path]), "#exists", FREE), True, False)


def sibling(unknown: Unknown) -> Unknown:
    """Another value of the same kind."""
    other = Unknown(unknown.source, role=unknown.role)
    other.view, other.sure, other.parents, other.root = unknown.view, unknown.sure, unknown.parents, unknown.root
    other.site = unknown.site
    return other


def _part(m: Machine, whole: Unknown, key: Hashable, name: str, by_attribute: bool) -> Unknown:
    """A part of something. If the whole holds tensors on some device, so does the part."""
    seen = None if _MAYBE_MOVED in whole.cells or whole.role == "module" else m.read(whole, TENSOR, whole.view)
    key = key if seen is None else (key, seen)
    known: Unknown | None = whole.derived.get(key)
    if known is not None:
        return known
    if (layer := construction.part_of(whole, name)) is not None:
        return layer
    inherited: dict[Role, Role] = {"shape": "number", "host": "host", "tensors": "tensor", "plain": "plain"}
    part = facts.derive(whole, key, name, "" if by_attribute else inherited.get(whole.role, ""))
    part.name = name
    if not by_attribute:
        part.parents, part.root = (whole,), whole.root or whole
    if seen is not None:
        # An element of a batch is again a batch, unless the batch was a tensor all along.
        nested = whole.role == "batch"
        part.view = tensors.reshape(m, seen, lambda rank: rank if nested else None, "")
        part.sure = whole.sure and not by_attribute
        part.role = "batch" if nested and not by_attribute else part.role
    elif _MAYBE_MOVED in whole.cells:
        part.view = SOME_TENSOR
    return part


def attribute(m: Machine, owner: Unknown, name: str) -> Value:
    if name in owner.cells:
        return m.read(owner, name)
    if name == "device":
        return facts.derive(owner, name, name) if owner.source == "option" else devices.of_unknown(m, owner)
    if name == "type" and (owner.role == "device" or (owner.name.endswith("device") and not owner.role)):
        return devices.parse(m, owner)
    if name in tensor_methods.ATTRIBUTES and owner.source != "option":
        if name in ("shape", "ndim") and owner.role != "batch":
            facts.learn(owner, "shaped")
        elif name.startswith("is_") and tensors.has_view(owner):
            facts.learn(owner, "tensor")
        if name in ("shape", "ndim", "dtype") or (
            tensors.has_view(owner) and (name != "data" or owner.sure or owner.role)
        ):
            return tensor_methods.attribute(m, owner, name, None)
    if name.startswith("is_") and name[3:] in ("cuda", "cpu", "mps"):
        return m.choose(devices.where_kind(m, devices.of_unknown(m, owner), name[3:]), True, False)
    part = _part(m, owner, name, name, by_attribute=True)
    if owner.weights is not None and part.weights is None:
        part.derived["#inside"] = owner
    if owner.source == "option" and name in owner.derived.get("#defaults", ()):
        part.default = owner.derived["#defaults"][name]
    return part


def _note_replaced_layer(m: Machine, owner: Unknown, key: Value, value: Value) -> None:
    """A layer that is put into a part of a library's model, as in `vgg.classifier[6] = ...`, belongs to that model."""
    whole = owner.derived.get(construction.WHOLE)
    if isinstance(whole, Instance) and isinstance(value, Instance) and value.is_module and is_constant(key):
        m.write(whole, ("#replaced", owner.name, key), value)


def store(m: Machine, owner: Unknown, name: str, value: Value, site: Site) -> None:
    _note_replaced_layer(m, owner, name, value)
    if "#any of" in owner.derived:
        for module in weights.tree(owner.derived["#any of"]):
            if isinstance(module, Instance) and name in module.cells:
                attributes.forget(m, module, name)
    if name == "data":
        m.write(owner, TENSOR, tensors.view(m, value), owner.view)
    else:
        m.write(owner, name, value, MISSING if m.guard == TRUE else attribute(m, owner, name))


def item(m: Machine, owner: Unknown, key: Value, unpacked: bool = False) -> Value:
    if owner.source == "option" and isinstance(key, str):
        return attribute(m, owner, key)
    if key == "state" and owner.name == "state_dict" and owner.role != "module":
        return optimizers.state_of_unknown(m, owner)
    if isinstance(key, Seq) and key.kind == "slice" and owner.role in ("shape", "plain"):
        return Unknown(owner.source, role=owner.role)
    plain = is_constant(key) or isinstance(key, Unknown)
    if plain and ("#item", key) in owner.cells:
        return m.read(owner, ("#item", key))
    if REST in owner.cells:
        return Unknown()
    name = key if isinstance(key, str) else ""
    part = _part(m, owner, ("#item", key) if plain else object(), name, by_attribute=False)
    if part.role == "batch" and not unpacked and not isinstance(key, str) and owner.parents:
        # Indexing what was unpacked from a batch: the batch dimension may be gone.
        part.role, part.view = "", tensors.reshape(m, part.view, lambda rank: SOME if isinstance(key, Seq) else None)
    return part


def store_item(m: Machine, owner: Unknown, key: Value, value: Value) -> None:
    if owner.source == "option" and isinstance(key, str):
        store(m, owner, key, value, Site("", 0))
        return
    _note_replaced_layer(m, owner, key, value)
    if is_constant(key) or isinstance(key, Unknown):
        m.write(owner, ("#item", key), value, MISSING if m.guard == TRUE else item(m, owner, key))
    if not is_constant(key):
        m.set(owner, REST, True)
    if owner.view is not None and not facts.is_tensor(owner):
        m.set(owner, TENSOR if not is_constant(key) else "#edited", SOME_TENSOR)


def element(m: Machine, owner: Unknown) -> Value:
    """One of the things that iterating gives. Each loop gets its own."""
    if REST in owner.cells:
        return Unknown()
    part = _part(m, owner, object(), "", by_attribute=False)
    if part.view is not None and owner.derived.get("#batches"):
        part.role, part.parents, part.view = "batch", (), tensors.reshape(m, part.view, lambda rank: SOME)
    elif part.role == "batch":
        part.role, part.view = "", tensors.reshape(m, part.view, lambda rank: None)
    return part


def call(m: Machine, callee: Unknown, arguments: Call) -> Value:
    owner = callee.derived.get("#owner")
    submodule = isinstance(owner, Instance) and owner.is_module and not owner.open
    written = syntax.last_name(arguments.node.func) if arguments.node is not None else ""
    # Being moved and called is not enough: a pipeline is too, and what it returns can be anything.
    named_as_model = (callee.source == "input" or callee.weights is not None) and _MODEL_NAME.search(written)
    if (
        callee.source == "input"
        and _LOSS_NAME.fullmatch(written)
        and len(arguments.args) == 2
        and not arguments.keywords
    ):
        forward.meet_in_loss(m, arguments)
    if callee.role == "module" or construction.CHECKS_INPUT in callee.derived or submodule or named_as_model:
        facts.learn(callee, "module")
        return forward.call_unknown(m, callee, arguments)
    if callee.weights is not None:
        callee.weights.called = True
    if isinstance(owner, Instance) and owner.open:
        escapes.escape_attributes(m, owner)
    return library_calls.call_unread(m, callee.name, arguments)


def method(m: Machine, receiver: Unknown, name: str, arguments: Call) -> Value:
    if name in moves.MOVES and receiver.role != "module":
        return _move(m, receiver, name, arguments)
    if name in layers.MODULE_ONLY_METHODS and receiver.role in ("", "shaped") and _like_a_module(name, arguments):
        receiver.role = "module"
    if name in layers.MODULE_METHODS and (
        receiver.role == "module" or name in ("state_dict", "load_state_dict", "children")
    ):
        return modules.method(m, receiver, name, arguments)
    if tensor_methods.exists(name) and name not in tensor_methods.ATTRIBUTES and _is_tensor_call(receiver, name):
        return tensor_methods.call(m, receiver, name, arguments)
    if name in ("float", "half", "double", "bfloat16", "requires_grad_"):
        receiver.derived[tensors.OR_MODULE] = True
        return receiver
    if tensors.has_view(receiver) and name.removesuffix("_") in operations.OPERATIONS and name not in _PURE_METHODS:
        return _array_method(m, receiver, name, arguments)
    return _other_method(m, receiver, name, arguments)


def _like_a_module(name: str, arguments: Call) -> bool:
    return name != "train" or all(isinstance(value, bool) for value in arguments.values())


def _is_tensor_call(receiver: Unknown, name: str) -> bool:
    if receiver.role in ("module", "host", "plain", "shape", "device") or receiver.source == "option":
        return False
    if receiver.role == "tensor":
        return True
    if name == "numpy" and not tensors.has_view(receiver):
        return False
    only = name.removesuffix("_") in operations.TENSOR_ONLY_METHODS
    return (only and (name != "log" or tensors.surely(receiver))) or (tensors.surely(receiver) and receiver.sure)


def _array_method(m: Machine, receiver: Unknown, name: str, arguments: Call) -> Value:
    """A method that arrays and others have too, so it proves nothing about the receiver."""
    if name in ("copy", "add", "sort", "split", "random"):
        return Unknown()
    role = receiver.role
    result = tensor_methods.call(m, receiver, name, arguments)
    if arguments.keywords.keys() & {"dim", "keepdim"}:
        return result
    receiver.role = role
    if facts.is_tensor(receiver) or not isinstance(result, Tensor | Choice):
        return result
    doubtful = Unknown(receiver.source)
    doubtful.view, doubtful.parents = result, (receiver,)
    return doubtful


def _move(m: Machine, receiver: Unknown, name: str, arguments: Call) -> Value:
    if facts.is_tensor(receiver) and (receiver.role != "shaped" or not receiver.sure):
        return tensor_methods.call(m, receiver, name, arguments)
    # It may be a tensor, a module or a batch of its own kind. Each reading is kept, and later use picks one.
    asked = moves.request(m, name, arguments)
    seen = tensors.view(m, receiver) or SOME_TENSOR
    moved = Unknown(receiver.source if receiver.source != "input" else "opaque", receiver.name)
    moved.weights, moved.parents = weights.of_unknown(m, receiver), (receiver,)
    moved.role = "batch" if receiver.role == "batch" else ""
    moved.derived.update({key: receiver.derived[key] for key in ("#fresh",) if key in receiver.derived})
    moved.cells.update({key: value for key, value in receiver.cells.items() if isinstance(key, str) and key[0] != "#"})
    if asked.target is None:
        moved.view, moved.sure = seen, receiver.sure
        return moved
    target = moves.settle(m, asked.target, arguments.site, f"`.{name}()`")
    if asked.dtype is None:
        batches.note_move(m, receiver, target)
    moved.view = tensors.change(m, moves.relocate(m, seen, target, arguments.site), lambda t: t._replace(claim=None))
    moved.sure = True
    weights.move(m, receiver, target, arguments.site, arguments.receiver_node)
    m.set(receiver, _MAYBE_MOVED, True)
    if m.dropped is arguments.node and arguments.node is not None:
        moves.note_dropped(m, receiver, arguments)
    elif receiver.view is not None:
        m.write(receiver, TENSOR, receiver.view, receiver.view)  # From now on it takes evidence that it is a tensor.
    return moved


def _other_method(m: Machine, receiver: Unknown, name: str, arguments: Call) -> Value:
    if name in ("get", "pop") and arguments.args:
        value = item(m, receiver, arguments.args[0])
        if isinstance(value, Unknown) and value.default is MISSING and is_constant(default := arguments.get(1)):
            value.default = default
        return value
    if name == "keys":
        checkpoints.note_keys_seen(m, receiver)
    if name in ("values", "items") and not arguments.args:
        value = item(m, receiver, Unknown(role="plain"), unpacked=True)
        return m.seq([value if name == "values" else m.seq([Unknown(role="plain"), value], "tuple")], "view", False)
    if name in _STRING_METHODS and devices.looks_like_one(receiver) and all(map(devices.names_one, arguments.args)):
        return devices.string_method(m, receiver, name, arguments)
    if name in _PURE_METHODS or name in _STRING_METHODS:
        return strings.computed_from(m, name, [receiver, *arguments.args])
    if name in ("exists", "is_file", "is_dir"):
        return file_test(m, receiver)
    if name == "astype":
        facts.learn(receiver, "host")
        return arrays.method(m, Array(SOME, False), name, arguments)
    if name == "step" and any(map(optimizers.is_one, arguments.args)):  # A gradient scaler.
        return m.each(arguments.args[0], lambda one: optimizers.step(m, one, arguments.site))
    if name in ("backward", "synchronize"):
        return tensor_methods.call(m, SOME_TENSOR, name, arguments) if name == "backward" else host.synchronise(m)
    if name in libraries.HARMLESS_METHODS:
        return Unknown()
    if receiver.role == "module" and name in ("generate", "encode", "decode", "predict"):
        return calls.unfollowed(m, arguments)
    if receiver.view is not None and not facts.is_tensor(receiver) and receiver.role != "module":
        m.set(receiver, _MAYBE_MOVED, True)
    part = attribute(m, receiver, name)
    if isinstance(part, Unknown) and (part.role == "module" or part.weights is not None):
        return call(m, part, arguments)
    return library_calls.call_unread(m, name, arguments)


def first_tensor(m: Machine, values: list[Value]) -> Value:
    for value in values:
        seen = tensors.view(m, value)
        if any(isinstance(one, Tensor) and one.device.kind != "unknown" for _, one in alternatives(seen)):
            return seen
    return None
