"""Where a value comes from and where it goes, within one file. The proofs of the fixes are made of these steps.

Every question answers True only for what it can show, so False means "not shown", and must never be negated.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from devlint.static import ir
from devlint.static.fixes.nodes import arguments, is_spelt_out, parameter_for
from devlint.static.fixes.outline import Binding, Outline
from devlint.static.interpreter.syntax import dotted

_MAX_STEPS = 5_000  # For one fix.
_MAX_DEPTH = 60

Rest = ParamSpec("Rest")


class Proof:
    """The state of one fix's proof."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        # What it takes to be used in this file only: global names, and attributes, with their dots.
        self.private: set[str] = set()
        self.variables: set[str] = set()  # Those that it followed.
        self.registered: set[int] = set()  # The calls of layers that the fix makes move with their module.
        self.steps = 0
        self.open: set[tuple[int, ...]] = set()

    def rely_on(self, binding: Binding) -> None:
        self.variables.add(binding.name)
        if self.outline.owner(binding.name, binding.node) is self.outline.module:
            self.private.add(binding.name)


def recursive(question: Callable[Concatenate[Proof, Rest], bool]) -> Callable[Concatenate[Proof, Rest], bool]:
    """Bounds a question that asks itself. One that comes round again, as in a loop, rests on its other cases."""

    @functools.wraps(question)
    def ask(proof: Proof, /, *args: Rest.args, **keywords: Rest.kwargs) -> bool:
        key = (id(question), *map(id, args))
        if key in proof.open:
            return True
        proof.steps += 1
        if proof.steps > _MAX_STEPS or len(proof.open) > _MAX_DEPTH:
            return False
        private = set(proof.private)
        proof.open.add(key)
        is_shown = question(proof, *args, **keywords)
        proof.open.remove(key)
        if not is_shown:
            proof.private = private
        return is_shown

    return ask


def call_of(proof: Proof, callee: ir.Expr) -> ir.Call | None:
    call = proof.outline.user(callee)
    return call if isinstance(call, ir.Call) and call.func is callee else None


def definition(proof: Proof, node: ir.Expr) -> ir.FunctionDef | ir.ClassDef | None:
    """What this name is, if that is only ever one undecorated function or class of this file."""
    found = proof.outline.bindings(node.name, node) if isinstance(node, ir.Name) else []
    if len(found) == 1 and isinstance(defined := found[0].node, ir.FunctionDef | ir.ClassDef):
        return None if defined.decorators else defined
    return None


def class_of_self(proof: Proof, node: ir.Expr) -> ir.ClassDef | None:
    """The class, if this is the first parameter of one of its methods."""
    found = proof.outline.bindings(node.name, node) if isinstance(node, ir.Name) else []
    if len(found) != 1 or not isinstance(found[0].node, ir.Param):
        return None
    method = proof.outline.parent(found[0].node)
    owner = proof.outline.parent(method)
    is_static = any(proof.outline.meaning(one).endswith(("staticmethod", "classmethod")) for one in method.decorators)
    return owner if isinstance(owner, ir.ClassDef) and method.params[0] is found[0].node and not is_static else None


def stands_alone(proof: Proof, owner: ir.ClassDef) -> bool:
    """Whether it has no base and no heir in this file, so that only its own methods there run on its objects."""
    bases = (base for one in proof.outline.by_type[ir.ClassDef] for base in one.bases)
    has_heir = any(dotted(base).rpartition(".")[2] == owner.name for base in bases)
    return not has_heir and not owner.decorators and all(proof.outline.meaning(base) for base in owner.bases)


def mentions(proof: Proof, owner: ir.ClassDef, name: str) -> list[ir.Attribute] | None:
    """Each `.name` that may be this attribute of the class. None if it can be reached in another way too."""
    outline = proof.outline
    if name in outline.spelt or name.startswith("__") or outline.attributes["__dict__"]:
        return None
    if outline.is_reflective or not stands_alone(proof, owner):
        return None
    proof.private.add(f".{name}")
    proof.variables.add(name)
    found = (node for node in outline.attributes[name] if not outline.is_library(node))
    return [node for node in found if (class_of_self(proof, node.value) or owner) is owner]


def sources(proof: Proof, node: ir.Expr) -> list[ir.Expr]:
    """One step back: all the expressions whose value this one may have. Empty if they are not all known."""
    outline = proof.outline
    values: list[ir.Expr | None] = []
    if isinstance(node, ir.IfExp):
        values = [node.body, node.orelse]
    elif isinstance(node, ir.Name):
        for binding in outline.reaching(node):
            values += _passed(proof, binding.node) if isinstance(binding.node, ir.Param) else [binding.value]
    elif isinstance(node, ir.Attribute) and (owner := class_of_self(proof, node.value)):
        stores = filter(outline.is_store, mentions(proof, owner, node.attr) or ())
        values = [outline.stored_value(store) for store in stores]
    known = [value for value in values if value is not None]
    return known if len(known) == len(values) else []


def _passed(proof: Proof, param: ir.Param) -> list[ir.Expr | None]:
    """What each call gives this parameter, with None for what is not known."""
    outline = proof.outline
    function = outline.parent(param)
    if function.decorators or not isinstance(outline.parent(function), ir.Module | ir.FunctionDef):
        return [None]
    binding = Binding(function.name, function)
    proof.rely_on(binding)
    values: list[ir.Expr | None] = []
    for read in outline.reads(binding) or ():
        call = call_of(proof, read)
        if call is None or not is_spelt_out(call):
            return [None]
        given = (value for value in arguments(call) if parameter_for(function, call, value) is param)
        values.append(next(given, param.default))
    return values or [None]


def uses(proof: Proof, value: Any) -> list[Any]:
    """The expressions that have this value, or this parameter's, where something is done with it.

    It is followed through names, and into this file's functions. Where it cannot be followed, the expression is given
    as it stands, and no rule accepts it.
    """
    found, pending, seen = [], [value], {id(value)}
    while pending:
        node = pending.pop()
        onward = _onward(proof, node)
        if onward is None:
            found.append(node)
        pending += [one for one in onward or () if id(one) not in seen]
        seen.update(map(id, onward or ()))
    return found


def _onward(proof: Proof, node: Any) -> list[Any] | None:
    outline = proof.outline
    user = outline.user(node)
    if isinstance(node, ir.Param) or (isinstance(node, ir.Name) and outline.is_store(node)):
        if isinstance(user, ir.AugAssign) or isinstance(outline.owner(node.name, node), ir.ClassDef):
            return None
        binding = Binding(node.name, node)
        proof.rely_on(binding)
        return outline.reads(binding)
    if isinstance(user, ir.ExprStmt):
        return []
    if (isinstance(user, ir.IfExp) and user.test is not node) or (isinstance(user, ir.BoolOp) and user.right is node):
        return [user]
    if isinstance(target := outline.target_of(node), ir.Name):
        return [target]
    if isinstance(user, ir.Call) and isinstance(function := definition(proof, user.func), ir.FunctionDef):
        param = None if function.is_generator else parameter_for(function, user, node)
        return None if param is None else [param]
    return None


@recursive
def is_same(proof: Proof, one: ir.Expr, other: ir.Expr) -> bool:
    """Whether two expressions have one value."""
    outline = proof.outline
    if one is other:
        return True
    if isinstance(one, ir.Const) and isinstance(other, ir.Const):
        return one.value == other.value
    if isinstance(one, ir.Name) and isinstance(other, ir.Name) and _have_one_binding(outline, one, other):
        return True
    if isinstance(one, ir.Attribute) and isinstance(other, ir.Attribute) and one.attr == other.attr:
        stores = filter(outline.is_store, outline.attributes[one.attr])
        is_fixed = all(getattr(outline.scope(store), "name", "") == "__init__" for store in stores)
        if is_fixed and is_same(proof, one.value, other.value):
            return True
    for near, far in ((one, other), (other, one)):
        earlier = sources(proof, near)
        if len(earlier) == 1 and is_same(proof, earlier[0], far):
            return True
    return False


def _have_one_binding(outline: Outline, one: ir.Name, other: ir.Name) -> bool:
    found, others = ([id(binding.node) for binding in outline.reaching(name)] for name in (one, other))
    if not found or found != others:
        return False
    # Of several, the same one holds at both places if all lie before them.
    first = min(outline.extent(one).start, outline.extent(other).start)
    home = outline.owner(one.name, one)
    assigned = [binding.node for binding in outline.reaching(one) if not isinstance(binding.node, ir.Param)]
    return len(found) == 1 or all(outline.extent(at).start < first and outline.scope(at) is home for at in assigned)
