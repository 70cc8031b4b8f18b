"""What can still be said of values that are not known: their parts, their methods, and what calling them gives."""

from __future__ import annotations

from collections.abc import Hashable

from devlint.knowledge import guesses
from devlint.knowledge.state_dicts import LOADING_METHODS
from devlint.knowledge.torch_api import layers, libraries, operations
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, containers, escapes, facts, strings, syntax, truth
from devlint.static.interpreter.conditions import FREE, TRUE, Condition
from devlint.static.interpreter.heap import NUMBER, PLAIN, REST, Instance, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, Entered, ValueModel, models_values
from devlint.static.interpreter.values import MISSING, Choice, Value, is_constant
from devlint.static.models import unread
from devlint.static.models.guessing import guessed
from devlint.static.models.libraries import arrays
from devlint.static.models.pytorch import (
    batches,
    builders,
    contexts,
    defaults,
    devices,
    forward,
    indexing,
    kept,
    module_moves,
    modules,
    moves,
    optimizers,
    process,
    ranks,
    state_keys,
    tensor_methods,
    tensors,
    weights,
)
from devlint.static.trace import roles
from devlint.static.trace.evidence import about, has_weights, is_tensor, learn
from devlint.static.trace.values import SOME, SOME_TENSOR, TENSOR, Array, Module, Tensor

_STRING_METHODS = frozenset(["lower", "strip", "startswith"])
_PURE_METHODS = frozenset(["split", "endswith", "replace", "upper", "format", "join", "keys", "resolve", "with_suffix"])
_MAYBE_MOVED = Slot(False)  # `.to()` was called on it, which moves some containers in place.
_EDITED = Slot[Value](None)  # An item with a known key was set.
_ITEM = Slot(None)  # With a key.
_ROLE_OF_ITEMS = {roles.SHAPE: NUMBER, roles.HOST: roles.HOST, roles.TENSORS: roles.TENSOR, PLAIN: PLAIN}


def file_test(m: Machine, path: Value) -> Value:
    return m.choose(facts.ask(m, strings.computed_from(m, "file", [path]), "exists", FREE), True, False)


def _part(m: Machine, whole: Unknown, key: Hashable, name: str, by_attribute: bool) -> Unknown:
    """A part of something. If the whole holds tensors on some device, so does the part."""
    is_lost = _MAYBE_MOVED in whole.cells or whole.role is roles.MODULE
    seen = None if is_lost else m.read(whole, TENSOR, about(whole).view)
    key = key if seen is None else (key, seen)
    known: Unknown | None = whole.derived.get(key)
    if known is not None:
        return known
    if (layer := weights.part_of(whole, name)) is not None:
        return layer
    part = facts.derive(whole, key, name, _ROLE_OF_ITEMS.get(whole.role) if whole.role and not by_attribute else None)
    part.name = name
    if whole.notes is not None and about(whole).held_by is not None:
        about(part).held_by = about(whole).held_by
    if not by_attribute:
        part.parents, part.root = (whole,), whole.root or whole
    if seen is not None:
        # An element of a batch is again a batch, unless the batch was a tensor all along.
        nested = whole.role is roles.BATCH
        about(part).view = tensors.reshape(m, seen, lambda rank: rank if nested else None, "")
        about(part).sure = about(whole).sure and not by_attribute
        part.role = roles.BATCH if nested and not by_attribute else part.role
    elif _MAYBE_MOVED in whole.cells:
        about(part).view = SOME_TENSOR
    return part


def _attribute(m: Machine, owner: Unknown, name: str) -> Value:
    if name in owner.cells:
        return m.read(owner, name)
    if (of_rank := ranks.attribute(m, owner, name)) is not MISSING:
        return of_rank
    if name == "device" and owner.source != "option":
        device = devices.of_unknown(m, owner)
        return devices.as_object(m, device) if owner.role is roles.TENSOR else device
    if name == "type" and (owner.role is roles.DEVICE or (not owner.role and guessed(m, guesses.DEVICE, owner.name))):
        return devices.parse(m, owner)
    if name in tensor_methods.ATTRIBUTES and owner.source != "option":
        if name in ("shape", "ndim") and owner.role is not roles.BATCH:
            learn(owner, roles.SHAPED)
        elif name.startswith("is_") and tensors.has_view(owner):
            learn(owner, roles.TENSOR)
        if name in ("shape", "ndim", "dtype") or (
            tensors.has_view(owner) and (name != "data" or about(owner).sure or owner.role)
        ):
            return tensor_methods.attribute(m, owner, name, None)
    if name.startswith("is_") and name[3:] in ("cuda", "cpu", "mps"):
        return truth.as_value(m, devices.where_kind(m, devices.of_unknown(m, owner), name[3:]))
    if owner.role in (roles.TENSOR, roles.SHAPED) and not tensor_methods.exists(name):
        about(owner).has_fields = True
    part = _part(m, owner, name, name, by_attribute=True)
    if about(owner).weights is not None and about(part).weights is None:
        about(part).inside = owner
    if owner.source == "option" and (declared := about(owner).defaults):
        part.default = declared.get(name, part.default)
    return part


def _note_replaced_layer(m: Machine, owner: Unknown, key: Value, value: Value) -> None:
    """A layer that is put into a part of a library's model, as in `vgg.classifier[6] = ...`, belongs to that model."""
    whole = about(owner).whole
    if whole is not None and isinstance(value, Module) and is_constant(key):
        m.write(whole, (_ITEM, owner.name, key), value)


def _item(m: Machine, owner: Unknown, key: Value, unpacked: bool = False) -> Value:
    if owner.source == "option" and isinstance(key, str):
        return _attribute(m, owner, key)
    is_live = key == "state" and process.ENTRY.of(m.process).name not in LOADING_METHODS
    if is_live and owner.role is not roles.MODULE and guessed(m, guesses.STATE_DICT, owner.name):
        return optimizers.State(m, None, snapshot=True)  # Only an optimizer's state dict has such an entry.
    if isinstance(key, Seq) and key.kind == "slice" and owner.role in (roles.SHAPE, PLAIN):
        return Unknown(owner.source, role=owner.role)
    plain = is_constant(key) or isinstance(key, Unknown)
    if plain and (_ITEM, key) in owner.cells:
        return m.read(owner, (_ITEM, key))
    if REST in owner.cells:
        return Unknown()
    name = key if isinstance(key, str) else ""
    part = _part(m, owner, (_ITEM, key) if plain else object(), name, by_attribute=False)
    if part.role is roles.BATCH and not unpacked and not isinstance(key, str) and owner.parents:
        # Indexing what was unpacked from a batch: the batch dimension may be gone.
        part.role = None
        about(part).view = tensors.reshape(m, about(part).view, lambda rank: SOME if isinstance(key, Seq) else None)
    return part


def _like_a_module(name: str, arguments: Call) -> bool:
    return name != "train" or all(isinstance(value, bool) for value in arguments.values())


def _is_tensor_call(receiver: Unknown, name: str) -> bool:
    if receiver.role in (roles.MODULE, roles.HOST, PLAIN, roles.SHAPE, roles.DEVICE) or receiver.source == "option":
        return False
    if receiver.role is roles.TENSOR:
        return True
    if name == "numpy" and not tensors.has_view(receiver):
        return False
    only = name.removesuffix("_") in operations.TENSOR_ONLY_METHODS
    return (only and (name != "log" or tensors.surely(receiver))) or (tensors.surely(receiver) and about(receiver).sure)


def _array_method(m: Machine, receiver: Unknown, name: str, arguments: Call) -> Value:
    """A method that arrays and others have too, so it proves nothing about the receiver."""
    if name in ("copy", "add", "sort", "split", "random"):
        return Unknown()
    role = receiver.role
    result = tensor_methods.call(m, receiver, name, arguments)
    if arguments.keywords.keys() & {"dim", "keepdim"}:
        return result
    receiver.role = role
    if is_tensor(receiver) or not isinstance(result, (Tensor, Choice)):
        return result
    doubtful = Unknown(receiver.source)
    about(doubtful).view, doubtful.parents = result, (receiver,)
    return doubtful


def _move(m: Machine, receiver: Unknown, name: str, arguments: Call) -> Value:
    if any(isinstance(field, str) for field in arguments.args[1:]):
        about(receiver).has_fields = True
    if about(receiver).has_fields and moves.is_dropped(m, arguments):  # A record may move its fields in place.
        m.set(receiver, _MAYBE_MOVED, True)
        m.write(receiver, TENSOR, SOME_TENSOR, about(receiver).view)
        return receiver
    if is_tensor(receiver) and (receiver.role is not roles.SHAPED or not about(receiver).sure):
        return tensor_methods.call(m, receiver, name, arguments)
    # It may be a tensor, a module or a batch of its own kind. Each reading is kept, and later use picks one.
    asked = moves.request(m, name, arguments)
    seen = tensors.view(m, receiver) or SOME_TENSOR
    moved = Unknown(receiver.source if receiver.source != "input" else "opaque", receiver.name)
    about(moved).weights, moved.parents = weights.of_unknown(m, receiver), (receiver,)
    moved.role = roles.BATCH if receiver.role is roles.BATCH else None
    about(moved).fresh = about(receiver).fresh
    moved.cells.update({key: value for key, value in receiver.cells.items() if isinstance(key, str)})
    if asked.target is None:
        about(moved).view, about(moved).sure = seen, about(receiver).sure
        return moved
    target = moves.settle(m, asked.target, arguments.site, f"`.{name}()`")
    if asked.dtype is None:
        batches.note_move(m, receiver, target)
    placed = moves.relocate(m, seen, target, arguments.site)
    about(moved).view = tensors.change(m, placed, lambda tensor: tensor._replace(claim=None))
    about(moved).sure = True
    module_moves.move(m, receiver, target, arguments.site, arguments.receiver_node)
    m.set(receiver, _MAYBE_MOVED, True)
    if moves.is_dropped(m, arguments):
        moves.note_dropped(m, receiver, arguments)
    elif (old := about(receiver).view) is not None:
        m.write(receiver, TENSOR, old, old)  # From now on it takes evidence that it is a tensor.
    return moved


def _other_method(m: Machine, receiver: Unknown, name: str, arguments: Call) -> Value:
    state_keys.note_examined(m, receiver, arguments.args if name in ("startswith", "endswith") else None)
    if name in ("get", "pop") and arguments.args:
        state_keys.note_lookup(m, arguments.args[0], receiver, arguments.site)
        value = _item(m, receiver, arguments.args[0])
        if isinstance(value, Unknown) and value.default is MISSING and is_constant(default := arguments.get(1)):
            value.default = default
        return value
    if name == "append" and receiver.source == "opaque":
        kept.LAST_ADDED.set(m, receiver, (Seq, arguments.get(0)))
    if name == "keys" and state_keys.source_of(receiver) is not None:
        state_keys.note_listed(m, receiver)
        return m.seq([state_keys.key_of(receiver)], "view", False)
    if name in ("values", "items") and not arguments.args:
        value = _item(m, receiver, Unknown(role=PLAIN), unpacked=True)
        pair = m.seq([state_keys.key_of(receiver), value], "tuple")
        return m.seq([value if name == "values" else pair], "view", False)
    if name in _STRING_METHODS and all(map(devices.names_one, arguments.args)) and devices.looks_like_one(m, receiver):
        return devices.string_method(m, receiver, name, arguments)
    if name in _PURE_METHODS or name in _STRING_METHODS:
        return strings.computed_from(m, name, [receiver, *arguments.args])
    if name in ("exists", "is_file", "is_dir"):
        return file_test(m, receiver)
    if name == "astype":
        learn(receiver, roles.HOST)
        return arrays.method(m, Array(SOME, False), name, arguments)
    if name == "step" and any(map(optimizers.is_one, arguments.args)):  # A gradient scaler.
        return m.each(arguments.args[0], lambda one: optimizers.step(m, one, arguments.site))
    if name == "backward":
        return tensor_methods.call(m, SOME_TENSOR, name, arguments)
    if name == "synchronize":
        process.synchronise(m)
        return None
    if name in libraries.HARMLESS_METHODS:
        return Unknown()
    if receiver.role is roles.MODULE and name in ("generate", "encode", "decode", "predict"):
        return calls.unfollowed(m, arguments)
    receiver.made = None
    if about(receiver).view is not None and not is_tensor(receiver) and receiver.role is not roles.MODULE:
        m.set(receiver, _MAYBE_MOVED, True)
    defaults.note_same_method(m, receiver, name, arguments)
    part = _attribute(m, receiver, name)
    if isinstance(part, Unknown) and (part.role is roles.MODULE or about(part).weights is not None):
        return calls.invoke(m, part, arguments)
    return unread.call_named(m, name, arguments)


@models_values(Unknown)
class _UnknownModel(ValueModel[Unknown]):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return _attribute(m, self.value, name)

    def store(self, m: Machine, name: str, value: Value, site: Site, node: ir.Attribute | None) -> bool:
        owner = self.value
        _note_replaced_layer(m, owner, name, value)
        if (whole := about(owner).any_of) is not None:
            for module in weights.tree(whole):
                if isinstance(module, Instance) and name in module.cells:
                    attributes.forget(m, module, name)
        if name == "data":
            m.write(owner, TENSOR, tensors.view(m, value), about(owner).view)
        else:
            m.write(owner, name, value, MISSING if m.guard == TRUE else _attribute(m, owner, name))
        return True

    def method(self, m: Machine, name: str, arguments: Call) -> Value:
        receiver = self.value
        ranks.note_method(m, receiver, name, arguments)
        if name in moves.MOVES and receiver.role is not roles.MODULE:
            return _move(m, receiver, name, arguments)
        if (
            name in layers.MODULE_ONLY_METHODS
            and receiver.role in (None, roles.SHAPED)
            and _like_a_module(name, arguments)
        ):
            receiver.role = roles.MODULE
        if name in layers.MODULE_METHODS and (
            receiver.role is roles.MODULE or name in ("state_dict", "load_state_dict", "children")
        ):
            return modules.method(m, receiver, name, arguments)
        if tensor_methods.exists(name) and name not in tensor_methods.ATTRIBUTES and _is_tensor_call(receiver, name):
            return tensor_methods.call(m, receiver, name, arguments)
        if name in ("float", "half", "double", "bfloat16", "requires_grad_"):
            about(receiver).or_module = True
            return receiver
        if tensors.has_view(receiver) and name.removesuffix("_") in operations.OPERATIONS and name not in _PURE_METHODS:
            return _array_method(m, receiver, name, arguments)
        return _other_method(m, receiver, name, arguments)

    def call(self, m: Machine, arguments: Call) -> Value:
        callee = self.value
        owner = callee.owner
        if callee.made is not None:
            builders.note_call(m, callee, arguments)
        if owner is not None:
            ranks.note_method(m, owner, callee.name, arguments)
        submodule = isinstance(owner, Module) and not owner.open
        written = syntax.last_name(arguments.node.func) if arguments.node is not None else ""
        is_pair = len(arguments.args) == 2 and not arguments.keywords
        if callee.source == "input" and is_pair and guessed(m, guesses.LOSS, written):
            forward.meet_in_loss(m, arguments)
        known = callee.role is roles.MODULE or about(callee).whole is not None or submodule
        # Being moved and called is not enough: a pipeline is too, and what it returns can be anything.
        if known or ((callee.source == "input" or has_weights(callee)) and guessed(m, guesses.MODEL, written)):
            learn(callee, roles.MODULE)
            return forward.call_unknown(m, callee, arguments)
        weights.note_called(m, about(callee).weights, arguments.site)
        if isinstance(owner, Instance) and owner.open:
            escapes.escape_attributes(m, owner)
        return unread.call_named(m, callee.name, arguments)

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        state_keys.note_examined(m, self.value)
        if node is not None and indexing.applies(self.value, key):
            return indexing.load(m, self.value, key, node)
        return _item(m, self.value, key)

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        owner = self.value
        if indexing.store(m, owner, key, value, node):
            return True
        if owner.source == "option" and isinstance(key, str):
            return self.store(m, key, value, site, None)
        _note_replaced_layer(m, owner, key, value)
        if owner.source == "opaque" and isinstance(key, Unknown):
            kept.LAST_ADDED.set(m, owner, (Table, value))
        if is_constant(key) or isinstance(key, Unknown):
            m.write(owner, (_ITEM, key), value, MISSING if m.guard == TRUE else _item(m, owner, key))
        if not is_constant(key):
            m.set(owner, REST, True)
        if about(owner).view is not None and not is_tensor(owner):
            m.set(owner, TENSOR if not is_constant(key) else _EDITED, SOME_TENSOR)
        return True

    def elements(self, m: Machine, site: Site) -> Elements:
        state_keys.note_listed(m, self.value)
        if REST in self.value.cells:
            return containers.anything()
        part = _part(m, self.value, object(), "", by_attribute=False)  # Each loop gets its own.
        if part.role is roles.BATCH:
            part.role, about(part).view = None, tensors.reshape(m, about(part).view, lambda rank: None)
        return ((TRUE, part),), False

    def unpack(self, m: Machine, count: int, starred: int | None) -> list[Value]:
        return [_item(m, self.value, None if at == starred else at, unpacked=True) for at in range(count)]

    def truth(self, m: Machine) -> Condition | None:
        """A caller keeps such a flag in step with where it puts things."""
        flag = self.value
        is_given = flag.source in ("input", "setting") or (flag.source == "opaque" and flag.role in (None, PLAIN))
        return process.has_gpu(m) if is_given and guessed(m, guesses.USES_GPU, flag.name) else None

    def enter(self, m: Machine, node: ir.Expr) -> Entered | None:
        return contexts.enter(m, node)

    def escape(self, m: Machine, site: Site | None) -> bool:
        self.value.made = None
        if self.value.notes is None and not self.value.parents:
            return True  # As most are.
        value, known = self.value, about(self.value)
        state_keys.note_edited(m, value)
        state_keys.note_examined(m, value)
        known.unmoved = None
        if known.weights is not None and value.role not in (roles.TENSOR, roles.SHAPED, roles.BATCH):
            module_moves.lose(m, value, site)
        if known.view is not None and value.role is roles.BATCH and not value.parents:
            m.write(value, TENSOR, SOME_TENSOR, known.view)
        return True

    def another(self) -> Value:
        value = self.value
        other = Unknown(value.source, role=value.role)
        other.parents, other.root, other.site = value.parents, value.root, value.site
        about(other).view, about(other).sure = about(value).view, about(value).sure
        return other

    def lasts(self) -> bool:
        return has_weights(self.value)
