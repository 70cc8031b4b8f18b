"""Whether a tensor can be put on a device: everything that it is combined with has to be there already.

A run that worked had the two together, so the edit changes nothing in it. A run that failed now has them together.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from devlint.knowledge.torch_api import layers, operations, words
from devlint.static import ir
from devlint.static.fixes import kinds
from devlint.static.fixes.nodes import (
    arguments,
    children,
    is_first_argument,
    keyword,
    method_call,
    method_name,
    parameter_for,
)
from devlint.static.fixes.outline import Binding
from devlint.static.fixes.proof import Proof, call_of, class_of_self, is_same, mentions, recursive, sources, uses

# An expression for a device, or a module's class, which stands for wherever that module's weights are.
Device = ir.Expr | ir.ClassDef

_CUDA, _CPU = ir.Const(0, "cuda"), ir.Const(0, "cpu")
_READINGS = words("size dim numel item tolist")
_TEXT_AND_NUMBERS = words("print len int float")
_OF_A_LAYER = layers.WEIGHT_ATTRIBUTES | words("in_features out_features in_channels out_channels embedding_dim")
# They fail, or give a result on the GPU, if one operand is on a GPU.
_COMBINING = operations.JOINS | words(
    """add sub mul div pow maximum minimum lerp addcmul addcdiv where masked_fill eq ne lt le gt ge logical_and
    logical_or matmul mm bmm mv dot outer einsum linear conv1d conv2d conv3d embedding gather scatter scatter_add
    index_select index_add cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss kl_div binary_cross_entropy
    binary_cross_entropy_with_logits cosine_similarity scaled_dot_product_attention"""
)
# Their other arguments are settings, whatever they are.
_OF_ONE_TENSOR = words(
    """view reshape expand repeat unsqueeze squeeze transpose permute flatten tril triu sum mean softmax log_softmax
    cumsum argmax normal uniform"""
)


class Placing(NamedTuple):
    device: Device
    may_write: bool  # No other name sees the tensor's memory, so a write cannot be lost.
    followed: list[Any]  # Filled in: the expressions that have the tensor, or something made from it alone.
    meetings: list[Any]  # Filled in: where it meets what is on the device.


def destination(move: ir.Call) -> ir.Expr | None:
    """Where a call of `to`, `cuda` or `cpu` goes, if it changes nothing else."""
    given = [*move.args, *(value for name, value in move.keywords if name != "non_blocking")]
    if any(name not in ("device", "non_blocking") for name, _ in move.keywords):
        return None
    if method_name(move) == "to":
        return given[0] if len(given) == 1 and not isinstance(given[0], ir.Starred) else None
    return None if given else {"cuda": _CUDA, "cpu": _CPU}.get(method_name(move))


def names(proof: Proof, node: ir.Expr | None, device: Device) -> bool:
    """Whether this expression names the device."""
    if isinstance(node, ir.Attribute) and node.attr == "device" and is_on(proof, node.value, device):
        return True
    return node is not None and not isinstance(device, ir.ClassDef) and is_same(proof, node, device)


@recursive
def is_on(proof: Proof, node: ir.Expr, device: Device) -> bool:
    """Whether this tensor is on the device, whenever that is a GPU."""
    holder = device.value if isinstance(device, ir.Attribute) and device.attr == "device" else None
    if holder is not None and isinstance(node, ir.Name) and is_same(proof, node, holder):
        return True
    if isinstance(node, ir.Call):
        return _gives_on(proof, node, device)
    if isinstance(node, ir.BinOp) or (isinstance(node, ir.Compare) and node.op in kinds.COMPARISONS):
        return is_on(proof, node.left, device) or is_on(proof, node.right, device)
    if isinstance(node, ir.UnaryOp):
        return node.op != "not" and is_on(proof, node.operand, device)
    if isinstance(node, ir.Subscript) or (isinstance(node, ir.Attribute) and node.attr in kinds.VIEWS):
        return is_on(proof, node.value, device)
    if isinstance(node, ir.Attribute) and class_of_self(proof, node.value) is device:
        return kinds.torch_name(proof, _built_once(proof, node, device), "torch.nn") == "Parameter"
    if isinstance(node, ir.Name) and _feeds_layer(proof, node, device):
        return True
    if isinstance(node, ir.Name) and isinstance(device, ir.ClassDef):
        found = proof.outline.reaching(node)
        if found and isinstance(param := found[0].node, ir.Param) and _is_fed_on_own_device(proof, device, param):
            return all(one.value is not None and is_on(proof, one.value, device) for one in found[1:])
    earlier = sources(proof, node)
    return bool(earlier) and all(is_on(proof, one, device) for one in earlier)


@recursive
def _is_fed_on_own_device(proof: Proof, owner: ir.ClassDef, param: ir.Param) -> bool:
    """Whether this parameter of `forward` is always given what is on the device of the module."""
    outline = proof.outline
    forward = outline.parent(param)
    if forward.name != "forward" or outline.parent(forward) is not owner or outline.attributes["forward"]:
        return False
    binding = Binding(owner.name, owner)
    proof.rely_on(binding)
    reads = outline.reads(binding)
    for read in reads or ():
        if kinds.torch_name(proof, outline.user(read), "builtins") == "super":
            continue
        built = call_of(proof, read)
        calls = _calls_of_module(proof, built) if built else None
        if calls is None:
            return False
        for call, devices in calls:
            given = [one for one in arguments(call) if parameter_for(forward, call, one, skip=1) is param]
            homes = (one for one in devices if _has_weights_on(proof, call.func, one))
            if not given or not any(is_on(proof, given[0], home) for home in homes):
                return False
    return reads is not None


def _calls_of_module(proof: Proof, built: ir.Call) -> list[tuple[ir.Call, list[Device]]] | None:
    """Each call of this new module, with the devices that it may be on. None if it goes out of sight."""
    outline = proof.outline
    calls: list[tuple[ir.Call, list[Device]]] = []
    devices: list[Device] = []
    held: list[Any] = uses(proof, built)
    for use in held:
        user, target = outline.user(use), outline.target_of(use)
        if call := call_of(proof, use):
            calls.append((call, devices))
        elif isinstance(target, ir.Attribute) and (holder := class_of_self(proof, target.value)):
            if (found := mentions(proof, holder, target.attr)) is None:
                return None
            devices.append(holder)
            held += [one for one in found if not outline.is_store(one) and one not in held]
        elif not isinstance(user, ir.Attribute):
            return None
        elif user.attr in kinds.MOVES | {"eval", "train"} and (move := call_of(proof, user)):
            devices += filter(None, [destination(move)])
            held += [one for one in uses(proof, move) if one not in held]
        elif user.attr not in ("parameters", "state_dict", "zero_grad"):
            return None
    return calls


def _gives_on(proof: Proof, call: ir.Call, device: Device) -> bool:
    if id(call) in proof.registered:
        return isinstance(device, ir.ClassDef)
    found = kinds.operation(proof, call)
    if found and found.name in kinds.MOVES:
        return names(proof, destination(call), device)
    if given := keyword(call, "device"):
        return (found is not None or kinds.torch_name(proof, call) in kinds.FACTORIES) and names(proof, given, device)
    if found and found.name != "type_as":
        operands = _flat(found.operands) if found.name in _COMBINING else found.operands[:1]
        return any(is_on(proof, operand, device) for operand in operands)
    if kinds.is_layer(proof, call.func, layers.WEIGHTED):
        return _has_weights_on(proof, call.func, device) or any(is_on(proof, arg, device) for arg in call.args[:1])
    if kinds.is_layer(proof, call.func, layers.STATELESS):
        return any(is_on(proof, arg, device) for arg in call.args[:1])
    owner, forward = _forward(proof, call, device)
    if owner is None or forward is None:
        return False
    returns = [node for node in proof.outline.by_type[ir.Return] if proof.outline.scope(node) is forward]
    return bool(returns) and all(one.value is not None and is_on(proof, one.value, owner) for one in returns)


def _feeds_layer(proof: Proof, name: ir.Name, device: Device) -> bool:
    calls = ((proof.outline.user(read), read) for read in kinds.certain_reads(proof, name))
    fed = (call.func for call, read in calls if is_first_argument(call, read))
    return any(kinds.is_layer(proof, one, layers.WEIGHTED) and _has_weights_on(proof, one, device) for one in fed)


def _forward(proof: Proof, call: ir.Call, device: Device) -> tuple[ir.ClassDef | None, ir.FunctionDef | None]:
    """The class and the `forward` that this calls, if they are in this file and the module is on the device."""
    built = kinds.constructors(proof, call.func)
    owner = kinds.module_class(proof, built[0]) if len(built) == 1 else None
    if owner is None or not _has_weights_on(proof, call.func, device):
        return None, None
    found = [one for one in owner.body if isinstance(one, ir.FunctionDef) and one.name == "forward"]
    return owner, found[0] if len(found) == 1 and not found[0].decorators else None


@recursive
def _has_weights_on(proof: Proof, module: ir.Expr, device: Device) -> bool:
    if isinstance(device, ir.ClassDef):
        return isinstance(module, ir.Attribute) and _is_own_layer(proof, module, device)
    if isinstance(module, ir.Call):
        called = method_call(module)
        if called and called[1] in ("eval", "train"):
            return _has_weights_on(proof, called[0], device)
        return names(proof, destination(module), device) and modules_go_only_to(proof, device)
    for read in kinds.certain_reads(proof, module) if isinstance(module, ir.Name) else ():
        move = call_of(proof, proof.outline.user(read))
        has_run = move is not None and proof.outline.leads_to(proof.outline.statement(move), module)
        if move and has_run and names(proof, destination(move), device):
            return modules_go_only_to(proof, device)
    earlier = sources(proof, module)
    return bool(earlier) and all(_has_weights_on(proof, one, device) for one in earlier)


def modules_go_only_to(proof: Proof, device: Device, after: ir.Stmt | None = None) -> bool:
    """A module moves in place, under any of its names. So each move in the file must go there, or be a tensor's."""
    outline = proof.outline
    for method in (node for name in sorted(kinds.MOVES) for node in outline.attributes[name]):
        move = call_of(proof, method)
        if move is None or outline.is_library(method) or (after and _has_run_before(proof, move, after)):
            continue
        following = outline.user(move)
        if isinstance(following, ir.Attribute) and following.attr in ("numpy", "item", "tolist", "detach"):
            continue
        if not (names(proof, destination(move), device) or kinds.is_tensor(proof, method.value)):
            return False
    return True


def _has_run_before(proof: Proof, node: ir.Expr, statement: ir.Stmt) -> bool:
    outline = proof.outline
    is_above = outline.extent(node).start < outline.extent(statement).stop
    return is_above and outline.scope(node) is outline.scope(statement)


def _built_once(proof: Proof, attribute: ir.Attribute, owner: ir.ClassDef) -> ir.Call | None:
    """The call that gives `self.name` its only value, unless that names a device."""
    built = sources(proof, attribute) if class_of_self(proof, attribute.value) is owner else []
    return built[0] if len(built) == 1 and isinstance(built[0], ir.Call) and not keyword(built[0], "device") else None


def _is_own_layer(proof: Proof, attribute: ir.Attribute, owner: ir.ClassDef) -> bool:
    """Whether `self.name` is a layer that can move only with the module."""
    outline, built = proof.outline, _built_once(proof, attribute, owner)
    if built is None or not (kinds.torch_name(proof, built, "torch.nn") or kinds.module_class(proof, built)):
        return False
    reads = (node for node in mentions(proof, owner, attribute.attr) or () if not outline.is_store(node))
    users = [outline.user(read) for read in reads if not call_of(proof, read)]
    return all(isinstance(user, ir.Attribute) and user.attr in _OF_A_LAYER for user in users)


@recursive
def can_go(proof: Proof, value: Any, placing: Placing) -> bool:
    """Whether all that is done with this value works as well with it on the device."""
    found = uses(proof, value)
    placing.followed.extend(found)
    return all(_suits(proof, use, placing) for use in found)


def _suits(proof: Proof, use: Any, placing: Placing) -> bool:
    outline = proof.outline
    user = outline.user(use)
    if isinstance(user, ir.Attribute):
        if outline.is_store(user):
            return False
        if call := call_of(proof, user):
            return user.attr in _READINGS or _suits_call(proof, call, use, placing)
        return user.attr in kinds.METADATA or (user.attr in kinds.VIEWS and can_go(proof, user, placing))
    if isinstance(user, ir.BinOp) or (isinstance(user, ir.Compare) and user.op in kinds.COMPARISONS):
        return _combines(proof, user, use, [user.left, user.right], placing)
    if isinstance(user, ir.Compare):
        return user.op in ("is", "is not") and isinstance(user.right, ir.Const)
    if isinstance(user, ir.UnaryOp):
        return can_go(proof, user, placing)
    if isinstance(user, ir.AugAssign) and user.value is use and isinstance(user.target, ir.Name):
        return _meets(proof, user, [user.target], placing)
    if isinstance(user, ir.Subscript):
        return _suits_indexing(proof, user, use, placing)
    if isinstance(user, ir.Display) and isinstance(call := outline.user(user), ir.Call):
        is_taken_apart = kinds.torch_name(proof, call) in operations.JOINS
        is_state = kinds.is_layer(proof, call.func, layers.RETURNS_PAIR)
        return (is_taken_apart or is_state) and _suits_call(proof, call, use, placing)
    if isinstance(user, ir.Call):
        return user.func is not use and _suits_call(proof, user, use, placing)
    return isinstance(user, ir.FString)


def _suits_indexing(proof: Proof, item: ir.Subscript, use: ir.Expr, placing: Placing) -> bool:
    if item.key is use:
        return _meets(proof, item, [item.value], placing)
    parts = _flat([item.key])
    if proof.outline.is_store(item):
        stored = proof.outline.stored_value(item)
        return placing.may_write and stored is not None and _are_at_home(proof, [*parts, stored], placing)
    # One index from a GPU may pick from a CPU tensor, so the result may have been on the CPU.
    return _are_at_home(proof, parts, placing) and can_go(proof, item, placing)


def _suits_call(proof: Proof, call: ir.Call, use: ir.Expr, placing: Placing) -> bool:
    if kinds.torch_name(proof, call, "builtins") in _TEXT_AND_NUMBERS:
        return True
    if found := kinds.operation(proof, call):
        is_first = found.operands[0] is use
        if (found.in_place and is_first and not placing.may_write) or found.name in ("type_as", "copy"):
            return False
        if found.name in kinds.MOVES:
            ends_as_before = found.name != "to" or names(proof, destination(call), placing.device)
            return is_first and (ends_as_before or can_go(proof, call, placing))
        if found.name in _COMBINING:
            return _combines(proof, call, use, _flat(found.operands), placing)
        has_settings = found.name in _OF_ONE_TENSOR or all(kinds.is_number(proof, one) for one in found.operands[1:])
        return is_first and has_settings and can_go(proof, call, placing)
    if kinds.is_layer(proof, call.func, layers.WEIGHTED) and _has_weights_on(proof, call.func, placing.device):
        placing.meetings.append(call)
        return True
    if kinds.is_layer(proof, call.func, layers.WEIGHTED | layers.LOSSES):
        return _meets(proof, call, _flat(arguments(call)), placing)
    owner, forward = _forward(proof, call, placing.device)
    param = parameter_for(forward, call, use, skip=1) if forward else None
    return owner is not None and param is not None and can_go(proof, param, placing._replace(device=owner))


def _combines(proof: Proof, result: ir.Expr, use: ir.Expr, operands: list[ir.Expr], placing: Placing) -> bool:
    if _meets(proof, result, operands, placing):
        return True
    is_alone = all(is_same(proof, one, use) or kinds.is_number(proof, one) for one in operands)
    return is_alone and can_go(proof, result, placing)


def _meets(proof: Proof, where: Any, operands: list[ir.Expr], placing: Placing) -> bool:
    """The result is then where it always was, so it need not be followed."""
    if any(is_on(proof, one, placing.device) for one in operands if not any(one is own for own in placing.followed)):
        placing.meetings.append(where)
        return True
    return False


def _are_at_home(proof: Proof, parts: list[ir.Expr], placing: Placing) -> bool:
    return all(kinds.is_number(proof, part) or _meets(proof, part, [part], placing) for part in parts)


def _flat(operands: list[ir.Expr]) -> list[ir.Expr]:
    """With the items of each list or tuple in its place."""
    return [item for one in operands for item in (children(one) if isinstance(one, ir.Display) else [one])]
