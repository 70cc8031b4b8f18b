"""What is learnt about an unknown or a module.

This is knowledge of what the value was all along, not state of the program: it holds on every path, and is not undone.
So the rules see what later lines showed, too.
"""

from __future__ import annotations

from typing import Literal

from devlint.static.diagnostic import Site
from devlint.static.interpreter.heap import Role, Unknown
from devlint.static.interpreter.values import Calls, Value
from devlint.static.trace import roles
from devlint.static.trace.values import AnyModule, Device, Module, Parameter, Tensor

IS_TENSOR = "is a tensor"  # The question that `isinstance` asks of an unknown.


class Evidence:
    # If it is a tensor
    view: Value = None  # The tensor that it is.
    sure = False  # Whether the view holds without further evidence.
    or_module = False  # It was used as only a tensor or a module can be.
    batched = False  # It has at least one dimension.
    on_host = False  # The author takes this input to be on the CPU.
    has_fields = False  # It was used as no tensor can be, so it may be a record that holds some.
    # If it is a device
    asked_in: tuple[Calls | None, ...] = ()  # The calls that asked an unread tensor for it.
    carried = False  # Some input tensor is on it.
    fetched_from = False  # The code brings something from it to the CPU, so it expects a GPU.
    of_module = False  # It is that of the module under check.
    picked_by = ""  # The framework that chooses it, and puts things there.
    follows: tuple[Tensor, ...] = ()  # It is that of what unread code made of these, so it is only supposed.
    initial = False  # It is wherever a caller's model was.
    # If it is a module
    weights: Parameter | None = None  # Those that are not attributes: a built-in layer's, or unseen submodules'.
    whole: AnyModule | None = None  # The library's model that it is, or is a part of.
    inside: Unknown | None = None  # The unknown module that it is an attribute of.
    any_of: AnyModule | None = None  # It stands for each submodule of this one.
    held_by: AnyModule | None = None  # The unread model from which it was reached, by any number of steps.
    given_device = False  # To the unread call that made it.
    fresh: Site | None = None  # The call of a class that made it, so it is no wrapper.
    gathers_state = False  # It is sharded, so its `state_dict` needs every rank.
    # If it is a class
    type_of: Unknown | None = None
    # If it has to do with data
    unmoved: Site | None = None  # The loader that gave it, for as long as nothing unseen can have moved it.
    collates_on_cpu = False
    # If it has to do with files or options
    saved: Site | None = None
    original: Unknown | None = None  # What was saved, which later use may show to be a module.
    read_from: tuple[Value] | None = None  # A file that this run did not write.
    key_of: Value = None  # The state dict that it is a key of.
    path: tuple[Value] | None = None  # An open file's.
    defaults: dict[str, Value] | None = None  # A command line's.

    def __bool__(self) -> bool:
        return any(vars(self).values())


def about(value: Module | Unknown) -> Evidence:
    found: Evidence | None = value.notes
    if found is None:
        found = value.notes = Evidence()
    return found


def is_module(value: Value) -> bool:
    return isinstance(value, Module) or (isinstance(value, Unknown) and value.role is roles.MODULE)


def has_weights(value: Value) -> bool:
    """Whether it is a module, or has been moved as one can be."""
    if isinstance(value, Unknown):
        return value.notes is not None and about(value).weights is not None
    return isinstance(value, Module)


def is_tensor(unknown: Unknown, depth: int = 0) -> bool:
    """Whether use has shown this to be a tensor."""
    if unknown.role:
        return unknown.role in (roles.TENSOR, roles.SHAPED)
    return depth < 8 and any(parent.role is roles.TENSORS or is_tensor(parent, depth + 1) for parent in unknown.parents)


def symbol_kind(device: Device) -> Literal["", "module", "input", "chosen"]:
    """Whether a symbolic device is a module's own, that of an input, or one that the code was told to use."""
    symbol = device.which
    if device.kind != "symbolic" or not isinstance(symbol, Unknown):
        return ""
    if about(symbol).of_module:
        return "module"
    of_tensor = any(parent.source == "opaque" or is_tensor(parent) for parent in symbol.parents)
    return "input" if about(symbol).carried or of_tensor else "chosen"


def is_initial(device: Device) -> bool:
    """Whether this is wherever a model was before the code at hand got it."""
    return device.kind == "initial" or (isinstance(device.which, Unknown) and about(device.which).initial)


def learn(unknown: Unknown, role: Role) -> None:
    """Record what use shows an unknown to be. Evidence that it stays on the host outweighs any other."""
    if unknown.role in (None, roles.SHAPED):
        unknown.role = role
    if role is roles.HOST and unknown.source == "input":
        about(unknown.root or unknown).on_host = True


def is_supposed(seen: Value) -> bool:
    """Whether this tensor is only taken to be where the arguments of unread code were."""
    symbol = seen.device.which if isinstance(seen, Tensor) else None
    return isinstance(symbol, Unknown) and bool(about(symbol).follows)


def is_on_default(tensor: Tensor) -> bool:
    """Whether it was made on a device parameter that means the CPU if it is left out."""
    symbol = tensor.device.which
    is_optional = isinstance(symbol, Unknown) and symbol.source == "input" and symbol.default is None
    return is_optional and tensor.origin.how == "chosen"
