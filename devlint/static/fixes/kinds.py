"""What an expression can be shown to be: a tensor, a number, or a module."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from devlint.knowledge.torch_api import layers, operations, words
from devlint.static import ir
from devlint.static.fixes.nodes import arguments, is_first_argument, is_spelt_out, keyword, method_call, method_name
from devlint.static.fixes.proof import Proof, call_of, class_of_self, definition, recursive, sources, stands_alone

MOVES = words("to cuda cpu xpu")
VIEWS = words("T mT data")
METADATA = words("shape dtype ndim")
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
LOAD_HOOKS = words("load_state_dict _load_from_state_dict set_extra_state")
FACTORIES = frozenset({"tensor", "as_tensor", *operations.SIZED_FACTORIES, *operations.FACTORIES})
CPU_FACTORIES = frozenset({"from_numpy", "Tensor", *operations.LEGACY_TYPES})  # They take no `device=`.

# Methods that neither an array, a module nor another framework's tensor has.
_TENSORS_ONLY = words(
    """size dim numel unsqueeze permute contiguous detach expand expand_as view_as type_as masked_fill softmax
    log_softmax new_zeros new_ones new_full backward"""
)
_TENSOR_METHODS = frozenset({*operations.OPERATIONS, *operations.CASTS, *operations.NEW_METHODS, *MOVES, "type_as"})
_TENSOR_FUNCTIONS = frozenset({*operations.OPERATIONS, *operations.JOINS, *operations.LIKE_FACTORIES})
_FUNCTIONS_ONLY = ("linear", "conv", "embedding", "dropout")  # After a dot, these are some module's layers.
_SEVERAL_RESULTS = words("max min median nanmedian unique unique_consecutive equal allclose")  # Or no tensor at all.
_NUMBERS = words("builtins.len builtins.int builtins.float")
# With these a module is built, moved, called and loaded as torch does it.
_HARMLESS_OVERRIDES = words("forward extra_repr train __init__ __repr__ __len__")


class Operation(NamedTuple):
    """A call of a tensor method or of a function of torch. A method's receiver is its first operand."""

    name: str
    operands: list[ir.Expr]
    in_place: bool
    is_method: bool


def operation(proof: Proof, node: object) -> Operation | None:
    if not isinstance(node, ir.Call) or any(name in (None, "out", "generator") for name, _ in node.keywords):
        return None
    qualified = proof.outline.meaning(node.func)
    namespace, _, name = qualified.rpartition(".")
    if namespace in operations.NAMESPACES and name in _TENSOR_FUNCTIONS and qualified not in operations.EXCEPTIONS:
        in_place = keyword(node, "inplace") is not None
        return Operation(name, arguments(node), in_place, False) if node.args else None
    called = None if qualified else method_call(node)
    if called is None or class_of_self(proof, called[0]) or called[1] in proof.outline.spelt:
        return None  # `self.norm(x)` calls a layer.
    name = called[1].removesuffix("_")
    is_known = name in _TENSOR_METHODS and not name.startswith(_FUNCTIONS_ONLY)
    return Operation(name, [called[0], *arguments(node)], name != called[1], True) if is_known else None


def torch_name(proof: Proof, node: object, package: str = "torch") -> str:
    """What this calls, less the package. Empty if it calls nothing from there."""
    qualified = proof.outline.meaning(node.func) if isinstance(node, ir.Call) else ""
    return qualified.removeprefix(f"{package}.") if qualified.startswith(f"{package}.") else ""


@recursive
def is_tensor(proof: Proof, node: ir.Expr) -> bool:
    if torch_name(proof, node) in FACTORIES | CPU_FACTORIES:
        return True
    if found := operation(proof, node):
        known = operations.OPERATIONS.get(found.name)
        gives_indices = (found.name, len(found.operands)) in (("where", 1), ("nonzero", 2))  # In a tuple.
        if found.name in _SEVERAL_RESULTS or gives_indices or (known and known.shape == "parts"):
            return False
        return not found.is_method or found.name in _TENSORS_ONLY or is_tensor(proof, found.operands[0])
    if isinstance(node, ir.Call):
        return is_layer(proof, node.func, (layers.WEIGHTED | layers.LOSSES) - layers.RETURNS_PAIR)
    if isinstance(node, ir.BinOp) or (isinstance(node, ir.Compare) and node.op in COMPARISONS):
        return is_tensor(proof, node.left) or (is_number(proof, node.left) and is_tensor(proof, node.right))
    if isinstance(node, ir.UnaryOp):
        return node.op != "not" and is_tensor(proof, node.operand)
    if isinstance(node, ir.Subscript) or (isinstance(node, ir.Attribute) and node.attr in VIEWS):
        return is_tensor(proof, node.value)
    if isinstance(node, ir.Name) and _is_treated_as_tensor(proof, node):
        return True
    earlier = sources(proof, node)
    return bool(earlier) and all(is_tensor(proof, one) for one in earlier)


def _is_treated_as_tensor(proof: Proof, name: ir.Name) -> bool:
    """Whether the program, to get here and past here, does with it what only a tensor allows."""
    outline = proof.outline
    found = outline.reaching(name)
    if len(found) == 1 and isinstance(param := found[0].node, ir.Param):
        is_plain = param.default is None and param.kind in ("positional", "keyword")
        if is_plain and outline.meaning(param.annotation) == "torch.Tensor":
            return True
    has_shape = meets_tensor = False
    for read in certain_reads(proof, name):
        user = outline.user(read)
        if isinstance(user, ir.Attribute) and user.attr in _TENSORS_ONLY - outline.spelt and call_of(proof, user):
            return True
        if is_first_argument(user, read) and is_layer(proof, user.func, layers.WEIGHTED - layers.RECURRENT):
            return True
        has_shape |= isinstance(user, ir.Attribute) and user.attr == "shape"
        if isinstance(user, ir.BinOp) and user.op in ("+", "-", "*", "@") and user.left is read:
            meets_tensor |= _comes_from_factory(proof, user.right)
    # A number has no shape, and an array raises with a tensor to its right.
    return has_shape and meets_tensor


@recursive
def _comes_from_factory(proof: Proof, node: ir.Expr) -> bool:
    if isinstance(node, ir.BinOp):
        return _comes_from_factory(proof, node.left) or _comes_from_factory(proof, node.right)
    if earlier := sources(proof, node):
        return all(_comes_from_factory(proof, one) for one in earlier)
    return torch_name(proof, node) in FACTORIES


def certain_reads(proof: Proof, name: ir.Name) -> Iterator[ir.Name]:
    """The other reads of this value that are made whenever this one is."""
    outline = proof.outline
    found, here = outline.reaching(name), outline.statement(name)
    for read in (outline.reads(found[0]) or ()) if len(found) == 1 else ():
        there = outline.statement(read)
        if len(outline.reaching(read)) > 1 or outline.scope(read) is not outline.scope(name):
            continue
        if any(isinstance(one, ir.IfExp | ir.BoolOp | ir.Comprehension) for one in outline.around(read)):
            continue
        if there is here or outline.leads_to(there, name) or _runs_on_to(proof, here, there):
            yield read


def _runs_on_to(proof: Proof, here: ir.Stmt, there: ir.Stmt) -> bool:
    outline = proof.outline
    if outline.block(here) is not outline.block(there):
        return False
    span = range(outline.extent(here).start, outline.extent(there).start)
    between = [one for one in outline.block(here) if outline.extent(one).start in span]
    return bool(between) and all(isinstance(one, ir.Assign | ir.AugAssign | ir.ExprStmt) for one in between)


@recursive
def is_number(proof: Proof, node: ir.Expr) -> bool:
    """Or another setting that is no tensor: a string, a size, a slice, a dtype."""
    outline = proof.outline
    if isinstance(node, ir.Const) or outline.meaning(node).startswith(("torch.", "math.")):
        return True
    if isinstance(node, ir.Call):
        qualified = outline.meaning(node.func)
        gives_number = method_name(node) in ("size", *operations.NUMBER_METHODS)
        return gives_number or qualified in _NUMBERS or qualified.startswith("math.")
    if isinstance(node, ir.Slice) or (isinstance(node, ir.Attribute) and node.attr in METADATA):
        return True
    if isinstance(node, ir.Subscript | ir.Starred):
        parts = [node.value]
    elif isinstance(node, ir.UnaryOp):
        parts = [node.operand]
    elif isinstance(node, ir.BinOp):
        parts = [node.left, node.right]
    elif isinstance(node, ir.Display):
        parts = list(node.items) if node.kind == "tuple" else []
    elif isinstance(node, ir.Name) and _is_counter(proof, node):
        return True
    else:
        parts = sources(proof, node)
    return bool(parts) and all(is_number(proof, part) for part in parts)


def _is_counter(proof: Proof, name: ir.Name) -> bool:
    loops = [proof.outline.parent(binding.node) for binding in proof.outline.reaching(name)]
    return bool(loops) and all(
        isinstance(loop, ir.For | ir.Clause) and torch_name(proof, loop.iterable, "builtins") == "range"
        for loop in loops
    )


def constructors(proof: Proof, node: ir.Expr) -> list[ir.Call]:
    """All the calls that may have built this module, before it was moved or handed on. Empty if one is not known."""
    found, pending, seen = [], [node], {id(node)}
    while pending:
        one = pending.pop()
        called = None if isinstance(one, ir.Call) and proof.outline.meaning(one.func) else method_call(one)
        if called and called[1] in MOVES | {"eval", "train"}:
            earlier = [called[0]]
        elif isinstance(one, ir.Call):
            found.append(one)
            continue
        elif not (earlier := sources(proof, one)):
            return []
        pending += [value for value in earlier if id(value) not in seen]
        seen.update(map(id, earlier))
    return found


@recursive
def is_layer(proof: Proof, node: ir.Expr, names: frozenset[str]) -> bool:
    """Whether it is one of these classes of `torch.nn`, or a Sequential of torch's layers that starts with one."""
    built = constructors(proof, node)
    return bool(built) and all(
        torch_name(proof, call, "torch.nn") in names or _is_sequence(proof, call, names) for call in built
    )


def _is_sequence(proof: Proof, call: ir.Call, names: frozenset[str]) -> bool:
    if torch_name(proof, call, "torch.nn") != "Sequential" or not call.args or not is_spelt_out(call):
        return False
    chainable = frozenset({*layers.WEIGHTED, *layers.SWITCHED, *layers.STATELESS} - layers.RETURNS_PAIR)
    return is_layer(proof, call.args[0], names) and all(is_layer(proof, arg, chainable) for arg in call.args[1:])


def module_class(proof: Proof, call: ir.Call) -> ir.ClassDef | None:
    """The class of this file that the call builds, if that is an ordinary module."""
    built = definition(proof, call.func)
    return built if isinstance(built, ir.ClassDef) and is_ordinary_module(proof, built) else None


def is_module(proof: Proof, node: ir.Expr) -> bool:
    built = constructors(proof, node)
    return bool(built) and all(
        torch_name(proof, call, "torch.nn") in layers.KNOWN or module_class(proof, call) for call in built
    )


def is_ordinary_module(proof: Proof, owner: ir.ClassDef) -> bool:
    """Whether it derives straight from `nn.Module`, has no heir here, and does not change how a module works."""
    if [proof.outline.meaning(base) for base in owner.bases] != ["torch.nn.Module"] or not stands_alone(proof, owner):
        return False
    members = proof.outline.members[id(owner)] - _HARMLESS_OVERRIDES
    return not any(name in layers.MODULE_METHODS | LOAD_HOOKS or name.endswith("__") for name in members)
