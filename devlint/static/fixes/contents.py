"""Whether a list or dict of layers can become a ModuleList or ModuleDict, which accept less and can do less."""

from __future__ import annotations

from typing import Any

from devlint.knowledge.torch_api import layers, words
from devlint.static import ir
from devlint.static.fixes import kinds
from devlint.static.fixes.nodes import keyword
from devlint.static.fixes.placing import is_on
from devlint.static.fixes.proof import Proof, call_of, class_of_self, recursive, uses

# A key becomes an attribute of the ModuleDict, so it cannot be one that it has already.
_TAKEN = layers.MODULE_METHODS | words("clear items keys pop update values training ipu mtia set_submodule")


def fit(proof: Proof, container: str, owner: ir.ClassDef, value: ir.Expr, reads: list[ir.Attribute]) -> bool:
    """Whether it is given only new layers, and they are only called, on what is on their module's device."""
    calls: list[ir.Call] = []
    if not _holds_layers(proof, container, value):
        return False
    if not all(class_of_self(proof, read.value) and _is_used_alike(proof, read, container, calls) for read in reads):
        return False
    # Each call may take the others' results to be there, as the first cannot be given one.
    proof.registered = set(map(id, calls))
    return all(call.args and is_on(proof, call.args[0], owner) for call in calls)


def _holds_layers(proof: Proof, container: str, value: ir.Expr) -> bool:
    if container == "ModuleDict":
        pairs = value.items if isinstance(value, ir.DictDisplay) else [(None, value)]
        return all(_is_key(key) and _is_new_layer(proof, item) for key, item in pairs)
    if isinstance(value, ir.Display):
        return value.kind != "set" and all(_is_new_layer(proof, item) for item in value.items)
    return isinstance(value, ir.Comprehension) and value.kind == "list" and _is_new_layer(proof, value.element)


def _is_new_layer(proof: Proof, value: ir.Expr | None) -> bool:
    """One that was built elsewhere, or given a device, may be meant to stay apart from this module."""
    if not isinstance(value, ir.Call) or keyword(value, "device"):
        return False
    return kinds.torch_name(proof, value, "torch.nn") in layers.KNOWN or kinds.module_class(proof, value) is not None


def _is_key(key: ir.Expr | None) -> bool:
    if not isinstance(key, ir.Const) or not isinstance(key.value, str):
        return False
    return key.value.isidentifier() and not key.value.startswith(("_", "register_")) and key.value not in _TAKEN


@recursive
def _is_used_alike(proof: Proof, held: ir.Expr, container: str, calls: list[ir.Call]) -> bool:
    return all(_works_alike(proof, use, container, calls) for use in uses(proof, held))


def _works_alike(proof: Proof, use: Any, container: str, calls: list[ir.Call]) -> bool:
    outline = proof.outline
    user, is_list = outline.user(use), container == "ModuleList"
    if isinstance(user, ir.Subscript) and user.value is use:
        if outline.is_store(user):
            return not is_list and _is_key(user.key) and _is_new_layer(proof, outline.stored_value(user))
        if isinstance(user.key, ir.Slice):
            return _is_used_alike(proof, user, container, calls)
        return _is_only_called(proof, user, calls)
    if isinstance(user, ir.Attribute) and (call := call_of(proof, user)):
        if is_list:
            return user.attr == "append" and len(call.args) == 1 and _is_new_layer(proof, call.args[0])
        return user.attr in ("values", "items") and _is_run_through(proof, call, calls, in_pairs=user.attr == "items")
    builtin = kinds.torch_name(proof, user, "builtins")
    if is_list and builtin == "enumerate":
        return _is_run_through(proof, user, calls, in_pairs=True)
    return builtin == "len" or (is_list and _is_run_through(proof, use, calls, in_pairs=False))


def _is_run_through(proof: Proof, iterable: ir.Expr, calls: list[ir.Call], *, in_pairs: bool) -> bool:
    loop = proof.outline.user(iterable)
    if not isinstance(loop, ir.For | ir.Clause) or loop.iterable is not iterable:
        return False
    layer = loop.target
    if in_pairs:
        if not isinstance(layer, ir.Display) or len(layer.items) != 2:
            return False
        layer = layer.items[1]
    return isinstance(layer, ir.Name) and _is_only_called(proof, layer, calls)


def _is_only_called(proof: Proof, layer: ir.Expr, calls: list[ir.Call]) -> bool:
    found = [call_of(proof, use) for use in uses(proof, layer)]
    calls += filter(None, found)
    return all(found)
