"""The fixes that put one tensor on another device."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes import kinds, memory
from devlint.static.fixes.nodes import keyword, method_call, walk
from devlint.static.fixes.placing import Placing, can_go, destination
from devlint.static.fixes.proof import Proof, call_of, recursive, sources, uses
from devlint.static.fixes.target import Target

_MAX_CANDIDATES = 6
_DELEGATING = ("squeeze", "reshape", "transpose")  # NumPy tries the tensor's own method, which stays on the GPU.


def add_device(target: Target) -> Fix | None:
    call, proof = target.node, target.proof
    factory = kinds.torch_name(proof, call)
    if not isinstance(call, ir.Call) or factory not in kinds.FACTORIES | kinds.CPU_FACTORIES or not call.args:
        return None
    keywords = {name for name, _ in call.keywords}
    if keywords & {None, "out", "pin_memory"}:
        return None
    is_moved_after = factory in kinds.CPU_FACTORIES or keyword(call, "generator") is not None
    if is_moved_after and keywords & {"requires_grad", "device"}:
        return None  # The copy would be no leaf, or the author has chosen a device.
    may_share = not memory.is_temporary(proof, call)
    for text, device in _devices_in_reach(target, call):
        placing = Placing(device, not may_share, [], [])
        if can_go(proof, call, placing) and placing.meetings:
            if may_share and not memory.is_undisturbed(proof, call, placing.followed, is_input=True):
                return None
            return target.with_suffix(f".to({text})") if is_moved_after else target.with_keyword("device", text)
    return None


def _devices_in_reach(target: Target, call: ir.Call) -> Iterator[tuple[str, ir.Expr]]:
    """Devices that can certainly be written at the call: the hint's, then those of the names that its result meets."""
    outline, proof = target.outline, target.proof
    statements = [outline.statement(use) for use in uses(proof, call)]
    nearby = [f"{node.name}.device" for node in walk(*statements) if isinstance(node, ir.Name)]
    tried = 0
    for text in dict.fromkeys([target.hint.text, *nearby]):
        name = outline.name_at(text.removesuffix(".device"), call)
        if tried == _MAX_CANDIDATES or not outline.is_bound(name):
            continue
        if text == name.name and _is_present(proof, name):
            yield text, name
        elif text != name.name and kinds.is_tensor(proof, name) and not _may_be_left_on_cpu(proof, name):
            tried += 1
            yield text, ir.Attribute(call.id, name, "device")


def _may_be_left_on_cpu(proof: Proof, name: ir.Name) -> bool:
    """It has the same mistake, so to follow it would mend nothing."""
    calls = (one for one in sources(proof, name) if isinstance(one, ir.Call) and not keyword(one, "device"))
    return any(kinds.torch_name(proof, call) in kinds.FACTORIES | kinds.CPU_FACTORIES for call in calls)


@recursive
def _is_present(proof: Proof, node: ir.Expr) -> bool:
    """Whether this machine has the device: it was chosen by asking, or the program uses it here anyway."""
    if kinds.torch_name(proof, node) == "device" and isinstance(node, ir.Call) and len(node.args) == 1:
        return _is_present(proof, node.args[0])
    if isinstance(node, ir.IfExp) and kinds.torch_name(proof, node.test) == "cuda.is_available":
        choices = [one.value if isinstance(one, ir.Const) else None for one in (node.body, node.orelse)]
        return choices in (["cuda", "cpu"], ["cuda:0", "cpu"])
    for read in kinds.certain_reads(proof, node) if isinstance(node, ir.Name) else ():
        call = proof.outline.user(read)
        is_factory = kinds.torch_name(proof, call) in kinds.FACTORIES
        if isinstance(call, ir.Call) and (keyword(call, "device") if is_factory else destination(call)) is read:
            return True
    earlier = sources(proof, node)
    return bool(earlier) and all(_is_present(proof, one) for one in earlier)


def add_cpu(target: Target) -> Fix | None:
    """On the CPU this changes nothing. On a GPU the array is a copy, so it must not matter that it is one."""
    tensor, proof = target.node, target.proof
    if tensor is None or not kinds.is_tensor(proof, tensor):
        return None
    user = target.outline.user(tensor)
    converted = call_of(proof, user) if isinstance(user, ir.Attribute) and user.attr == "numpy" else None
    is_converter = isinstance(user, ir.Call) and kinds.torch_name(proof, user, "numpy") not in _DELEGATING
    if converted is None and not is_converter:
        return None  # An operator may be given a GPU tensor as its other operand.
    is_unshared = converted is not None and memory.is_temporary(proof, tensor)
    if not is_unshared and not memory.may_be_copied(proof, converted or tensor):
        return None
    return target.with_suffix(".cpu()", safe=converted is not None)


def assign_result(target: Target) -> Fix | None:
    if target.node is None or not isinstance(statement := target.outline.statement(target.node), ir.ExprStmt):
        return None
    is_row = isinstance(statement.value, ir.Display) and statement.value.kind == "tuple"  # `x.to(d), y.to(d)`
    moves = statement.value.items if is_row and isinstance(statement.value, ir.Display) else (statement.value,)
    names = [_rebindable(target.proof, move) for move in moves]
    # `%%timeit` runs its cell as a function, where an assignment would make the name local.
    if not all(names) or target.is_under_cell_magic():
        return None
    written = target.written
    while not isinstance(written, cst.Expr):
        written = target.line.parent(written)
    left = ", ".join(names) + "," * (is_row and len(names) == 1)
    start = target.line.span(written)[0]
    return target.fix(f"assign the result to `{left}`", (start, start, f"{left} = "))


def _rebindable(proof: Proof, move: ir.Expr) -> str:
    """The variable that is moved, if all that is done with it suits the copy."""
    outline, called = proof.outline, method_call(move)
    device = destination(move) if isinstance(move, ir.Call) else None
    if called is None or device is None or not isinstance(name := called[0], ir.Name):
        return ""
    scope, found = outline.scope(name), outline.reaching(name)
    if outline.owner(name.name, name) is not scope or len(found) != 1:
        return ""
    proof.rely_on(found[0])
    reads = [read for read in outline.reads(found[0]) or () if read is not name]
    statement = outline.statement(name)
    # An earlier use has the original, and may have kept it. A later round of a loop would have the copy.
    if any(outline.scope(read) is not scope or not outline.leads_to(statement, read) for read in reads):
        return ""
    if not all(outline.holds(loop, found[0].node) for loop in outline.loops(name)):
        return ""
    placing = Placing(device, False, [], [])
    if not all(can_go(proof, read, placing) for read in reads) or not placing.meetings:
        return ""
    is_own = found[0].value is not None and memory.is_temporary(proof, found[0].value)
    return name.name if is_own or memory.is_undisturbed(proof, move, placing.followed, is_input=True) else ""
