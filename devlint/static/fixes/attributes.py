"""Fixes that register what a module holds in a plain attribute, so that it moves with the module."""

from __future__ import annotations

from typing import NamedTuple

import libcst as cst

from devlint.knowledge.torch_api import layers, words
from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes import contents, kinds, memory
from devlint.static.fixes.nodes import method_call, walk
from devlint.static.fixes.placing import Placing, can_go, destination
from devlint.static.fixes.proof import Proof, call_of, class_of_self, mentions
from devlint.static.fixes.target import Target

# What treats a buffer otherwise than a plain tensor. A cast of the module changes its type, and `to_empty` wipes it.
_SEE_BUFFERS = words("buffers named_buffers _buffers to_empty half double bfloat16 float16 float64")
# What treats a registered layer otherwise than one in a list. A checkpoint from before the fix lacks its keys.
_SEE_LAYERS = words(
    """load_state_dict load_from_checkpoint from_pretrained load_state load_model children named_children modules
    named_modules named_parameters _modules apply script requires_grad_"""
)
# Packages that run a module on several ranks. They copy rank 0's buffers over the others', and fail on an unused layer.
_DISTRIBUTING = words("parallel fsdp accelerate deepspeed lightning pytorch_lightning")


class _Attribute(NamedTuple):
    """`self.name = value` in `__init__`, where nothing else assigns to that attribute."""

    written: cst.Assign
    store: ir.Attribute
    value: ir.Expr
    owner: ir.ClassDef
    reads: list[ir.Attribute]


def register_buffer(target: Target) -> Fix | None:
    found, proof, line = _attribute(target, _SEE_BUFFERS), target.proof, target.line
    if found is None or not kinds.is_tensor(proof, found.value) or _may_be_cast(proof):
        return None
    # Whatever else has the tensor's memory could write to it, and the buffer would no longer follow.
    if not memory.is_temporary(proof, found.value):
        return None
    placing = Placing(found.owner, True, [], [])
    # A tensor cannot be called, so `x.mean()` is another attribute than `self.mean`.
    reads = [read for read in found.reads if not call_of(proof, read)]
    # While the module is being built, it is still where it was.
    later = [read for read in reads if not memory.is_filled_in(proof, read, found.store)]
    if not all(class_of_self(proof, read.value) and can_go(proof, read, placing) for read in later):
        return None
    start, (value_start, value_end) = line.span(found.written)[0], line.outer_span(found.written.value)
    assert isinstance(target.written, cst.Attribute)
    # Non-persistent, so that the state dict keeps its keys and old checkpoints still load.
    opening = f"{target.text(target.written.value)}.register_buffer({target.quoted(found.store.attr)}, "
    message = f"register `{found.store.attr}` as a buffer"
    return target.fix(message, (start, value_start, opening), (value_end, value_end, ", persistent=False)"))


def _may_be_cast(proof: Proof) -> bool:
    """`module.to(device, dtype)` changes the type of a buffer."""
    moves = ((method.value, call_of(proof, method)) for method in proof.outline.attributes["to"])
    return any(call and not destination(call) and not kinds.is_tensor(proof, moved) for moved, call in moves)


def use_container(target: Target) -> Fix | None:
    found, proof, line = _attribute(target, _SEE_LAYERS), target.proof, target.line
    if found is None or not contents.fit(proof, target.hint.text, found.owner, found.value, found.reads):
        return None
    container = target.outline.spelling(f"torch.nn.{target.hint.text}", found.store)
    if container is None or not _parameters_are_only_trained(proof):
        return None
    value, message = found.written.value, f"use `{container}`"
    start, end = line.outer_span(value)
    if target.source.text[start:end] in ("[]", "{}"):
        return target.fix(message, (start, end, f"{container}()"))
    opening, closing = ("([", "])") if isinstance(value, cst.Tuple) and not value.lpar else ("(", ")")
    return target.fix(message, (start, start, container + opening), (end, end, closing))


def _parameters_are_only_trained(proof: Proof) -> bool:
    """Code that counts them, or pairs them with another model's, would find more."""
    proof.private.add(".parameters")
    calls = [call_of(proof, method) for method in proof.outline.attributes["parameters"]]
    users = (kinds.torch_name(proof, proof.outline.user(call)) for call in calls)
    return all(user.startswith(("optim.", "nn.utils.clip_grad")) for user in users)


def _attribute(target: Target, observers: frozenset[str]) -> _Attribute | None:
    store, outline, proof = target.node, target.outline, target.proof
    if not isinstance(store, ir.Attribute) or not outline.is_store(store) or store.attr in layers.MODULE_METHODS:
        return None
    owner, value = class_of_self(proof, store.value), outline.stored_value(store)
    if owner is None or value is None or not kinds.is_ordinary_module(proof, owner) or not _is_ready(proof, store):
        return None
    left = target.line.parent(target.written)
    written = target.line.parent(left)
    if not isinstance(left, cst.AssignTarget) or not isinstance(written, cst.Assign) or len(written.targets) > 1:
        return None
    if any(outline.attributes[name] for name in observers):
        return None
    imported = {word for one in outline.imports for word in one.imported.split(".")}
    if any(name in imported or outline.attributes[name] for name in _DISTRIBUTING):
        return None
    proof.private.update(_DISTRIBUTING, (f".{name}" for name in observers | _DISTRIBUTING))
    found = mentions(proof, owner, store.attr)
    if found is None or any(outline.is_store(one) and one is not store for one in found):
        return None
    return _Attribute(written, store, value, owner, [one for one in found if one is not store])


def _is_ready(proof: Proof, store: ir.Attribute) -> bool:
    """Whether this is in `__init__`, runs once, follows the base's `__init__`, and the module is not moved there."""
    outline = proof.outline
    method = outline.scope(store)
    if getattr(method, "name", "") != "__init__" or outline.loops(store):
        return False
    calls = [(node, called) for node in walk(*method.body) if (called := method_call(node))]
    if any(name in kinds.MOVES and class_of_self(proof, receiver) for _, (receiver, name) in calls):
        return False
    bases = [call for call, (_, name) in calls if name == "__init__"]
    return bool(bases) and all(outline.leads_to(outline.statement(call), store) for call in bases)
