"""A move makes a copy where the CPU had shared memory. That is the same only while nothing writes to either side."""

from __future__ import annotations

from typing import Any

from devlint.knowledge.torch_api import layers, operations, words
from devlint.static import ir
from devlint.static.fixes import kinds
from devlint.static.fixes.nodes import arguments, method_name, walk
from devlint.static.fixes.proof import Proof, call_of, recursive, sources, uses

# Functions of NumPy, which are mostly methods of an array too. Each may take `out` after this many arguments.
_ARRAY_READERS = {
    **dict.fromkeys(words("abs exp log sqrt floor ceil isnan isfinite copy tolist item flatten array unique"), 1),
    **dict.fromkeys(words("mean sum prod std var min max argmin argmax all any median round cumsum astype"), 2),
    **dict.fromkeys(words("argsort concatenate stack vstack hstack dot array_equal allclose bincount"), 2),
    **dict.fromkeys(words("clip where append histogram save savez savetxt"), 3),
}
_MAY_SHARE = kinds.CPU_FACTORIES | {"as_tensor"}  # With the data that they are given.
_NEW_ARRAYS = words("ones zeros arange linspace eye hanning hamming")
_ARRAY_VIEWS = words("asarray transpose reshape squeeze ravel expand_dims")
_LOOKING = _ARRAY_VIEWS | kinds.MOVES | operations.NUMBER_METHODS | words("numpy size view detach float long")
_BUILTIN_READERS = words("print len int float bool str repr range")
# What these are given, they read there and then.
_LIBRARY_READERS = (
    "sklearn.metrics.",
    "matplotlib.pyplot.",
    "scipy.optimize.linear_sum_assignment",
    "torch.nn.utils.rnn.pack_padded_sequence",
    "torch.set_rng_state",
    "torch.cuda.set_rng_state",
)
# Their result has memory of its own.
_COMPUTING = words(
    """clone abs exp log sqrt sigmoid tanh softmax log_softmax add sub mul div pow matmul mm sum mean argmax argmin
    argsort cat stack"""
)


@recursive
def is_temporary(proof: Proof, node: ir.Expr) -> bool:
    """Whether this tensor, array or list is newly made, and nothing else has its memory."""
    if isinstance(node, ir.BinOp | ir.Compare | ir.Display) or (isinstance(node, ir.UnaryOp) and node.op != "+"):
        return True
    if found := kinds.operation(proof, node):
        return (found.name in _COMPUTING and not found.in_place) or is_temporary(proof, found.operands[0])
    if isinstance(node, ir.Call):
        factory = kinds.torch_name(proof, node)
        if factory in _MAY_SHARE:
            return all(kinds.is_number(proof, data) or is_temporary(proof, data) for data in arguments(node))
        is_made = factory in kinds.FACTORIES or kinds.torch_name(proof, node, "numpy") in _NEW_ARRAYS
        return is_made or kinds.is_layer(proof, node.func, layers.WEIGHTED | layers.LOSSES)
    if isinstance(node, ir.Subscript) or (isinstance(node, ir.Attribute) and node.attr in kinds.VIEWS):
        return kinds.is_tensor(proof, node.value) and is_temporary(proof, node.value)
    return isinstance(node, ir.Name) and _is_handed_on(proof, node)


def _is_handed_on(proof: Proof, name: ir.Name) -> bool:
    """Whether this local was given something new, and is otherwise used only to fill that in beforehand."""
    outline, earlier = proof.outline, sources(proof, name)
    if len(earlier) != 1 or not is_temporary(proof, made := earlier[0]):
        return False
    is_made_each_time = all(outline.holds(loop, made) for loop in outline.loops(name))
    is_local = outline.scope(made) is outline.scope(name) and isinstance(outline.scope(name), ir.FunctionDef)
    here = outline.extent(name).start
    others = [
        use for use in uses(proof, made) if not is_filled_in(proof, use, name) or outline.extent(use).start > here
    ]
    return is_made_each_time and is_local and len(others) == 1


def is_filled_in(proof: Proof, tensor: ir.Expr, near: ir.Expr) -> bool:
    """Whether this is `tensor[...] = ...` or `tensor.requires_grad = ...`, in the same function as `near`."""
    outline = proof.outline
    part = outline.user(tensor)
    is_part = isinstance(part, ir.Subscript) or (isinstance(part, ir.Attribute) and part.attr == "requires_grad")
    return is_part and outline.is_store(part) and outline.scope(tensor) is outline.scope(near)


def may_be_copied(proof: Proof, array: ir.Expr) -> bool:
    reads: list[Any] = []
    return _is_only_read(proof, array, reads) and is_undisturbed(proof, array, reads, is_input=False)


@recursive
def _is_only_read(proof: Proof, array: Any, reads: list[Any]) -> bool:
    """Whether the array and its views are read and never kept. `reads` is filled with the places."""
    found = uses(proof, array)
    reads += found
    return all(_is_read(proof, use, reads) for use in found)


def _is_read(proof: Proof, use: Any, reads: list[Any]) -> bool:
    outline = proof.outline
    user = outline.user(use)
    if isinstance(user, ir.Subscript) and user.key is use:
        return True
    if isinstance(user, ir.Subscript) or (isinstance(user, ir.Attribute) and user.attr == "T"):
        return not outline.is_store(user) and _is_only_read(proof, user, reads)
    if isinstance(user, ir.Attribute) and not call_of(proof, user):
        return user.attr in (*kinds.METADATA, "size") and not outline.is_store(user)
    if isinstance(user, ir.Display) and kinds.torch_name(proof, outline.user(user), "numpy") in _ARRAY_READERS:
        return _only_reads(proof, outline.user(user))
    call = outline.user(user) if isinstance(user, ir.Attribute) else user
    if isinstance(call, ir.Call):
        is_view = (user.attr if call is not user else kinds.torch_name(proof, call, "numpy")) in _ARRAY_VIEWS
        is_known = call is not user or outline.meaning(call.func) != ""  # Not as an argument of a method.
        return _is_only_read(proof, call, reads) if is_view else is_known and _only_reads(proof, call)
    return isinstance(user, ir.BinOp | ir.Compare | ir.UnaryOp | ir.FString)


def _only_reads(proof: Proof, call: ir.Call) -> bool:
    """Whether this call of NumPy, of a library that takes arrays, or of a built-in writes to nothing it is given."""
    if any(name in (None, "out", "copy", "overwrite_input") for name, _ in call.keywords):
        return False
    qualified = proof.outline.meaning(call.func)
    if kinds.torch_name(proof, call, "builtins") in _BUILTIN_READERS or qualified.startswith(_LIBRARY_READERS):
        return True
    is_method = not qualified
    name = method_name(call) if is_method else kinds.torch_name(proof, call, "numpy")
    if any(isinstance(arg, ir.Starred) for arg in call.args) or (is_method and name in ("append", "save")):
        return False
    return len(call.args) + is_method <= _ARRAY_READERS.get(name, -1)


def is_undisturbed(proof: Proof, copy: ir.Expr, reads: list[Any], *, is_input: bool) -> bool:
    """Whether nothing can be written to from the making of a copy until the last of these reads.

    A module that runs writes to its own state only, which an input is not.
    """
    outline = proof.outline
    first, scope = outline.statement(copy), outline.scope(copy)
    own = [read for read in reads if outline.scope(read) is scope]
    if not all(outline.statement(read) is first or outline.leads_to(first, read) for read in own):
        return False
    # A module's `forward` runs where it is given the copy. When another function reads it is not known.
    for read in (read for read in reads if outline.scope(read) is not scope):
        is_global = isinstance(read, ir.Name) and outline.owner(read.name, read) is scope
        if is_global or not is_input or getattr(outline.scope(read), "name", "") != "forward":
            return False
    start, end = outline.extent(first).start, max((outline.extent(read).start for read in own), default=0)
    between = [one for one in outline.block(first) if start <= outline.extent(one).start <= end]
    return all(_writes_nothing(proof, node) or (is_input and _runs_a_module(proof, node)) for node in walk(*between))


def _runs_a_module(proof: Proof, node: Any) -> bool:
    return method_name(node) == "zero_grad" or (isinstance(node, ir.Call) and kinds.is_module(proof, node.func))


def _writes_nothing(proof: Proof, node: Any) -> bool:
    if isinstance(node, ir.Subscript | ir.Attribute):
        return not proof.outline.is_store(node)
    if not isinstance(node, ir.Call):
        return not isinstance(node, ir.AugAssign | ir.Yield)
    if method_name(node) in _LOOKING and not proof.outline.meaning(node.func):
        return True
    found = kinds.operation(proof, node)
    # An array's `fill` and `sort` have no underscore.
    if found and (not found.is_method or kinds.is_tensor(proof, found.operands[0])):
        return not found.in_place
    if kinds.torch_name(proof, node) in kinds.FACTORIES | kinds.CPU_FACTORIES:
        return all(name not in (None, "out") for name, _ in node.keywords)
    return kinds.torch_name(proof, node, "numpy") in _ARRAY_VIEWS or _only_reads(proof, node)
