"""The fix that loads a checkpoint onto the CPU."""

from __future__ import annotations

from typing import Any

from devlint.knowledge.torch_api import words
from devlint.knowledge.torch_api.cuda import LOADERS
from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes import kinds
from devlint.static.fixes.nodes import is_copying_load, is_first_argument, is_spelt_out, method_call
from devlint.static.fixes.proof import Proof, call_of, recursive, sources, uses
from devlint.static.fixes.target import Target
from devlint.static.interpreter.syntax import dotted

_PLAIN_RESULTS = words("len int float range isinstance")
_PLAIN_METHODS = words("keys item tolist size")
_COPYING_PACKAGES = ("torch.optim.", "torch.amp.", "torch.cuda.amp.", "torchvision.models.", "timm.create_model")


def add_map_location(target: Target) -> Fix | None:
    call, proof = target.node, target.proof
    if not isinstance(call, ir.Call) or not is_spelt_out(call):
        return None
    position = LOADERS.get(target.outline.meaning(call.func))
    differences: list[Any] = []
    if position is None or not _works_on_cpu(proof, call, differences):
        return None
    return target.with_keyword("map_location", target.quoted("cpu"), position, safe=not differences)


@recursive
def _works_on_cpu(proof: Proof, loaded: ir.Expr, differences: list[Any]) -> bool:
    """Whether no use needs it on a GPU. `differences` is filled with the uses that may tell where it is."""
    found = uses(proof, loaded)
    if not found:
        differences.append(loaded)  # It may be loaded only to see whether that works.
    return all(_is_indifferent(proof, use, differences) for use in found)


def _is_indifferent(proof: Proof, use: Any, differences: list[Any]) -> bool:
    outline = proof.outline
    user = outline.user(use)
    if isinstance(user, ir.Subscript) and user.value is use:
        if outline.is_store(user):
            return isinstance(outline.parent(user), ir.Delete)
        return kinds.is_number(proof, user.key) and _works_on_cpu(proof, user, differences)
    if isinstance(user, ir.Attribute) and (call := call_of(proof, user)):
        gives_part = user.attr in ("get", "pop", "state_dict")
        return user.attr in _PLAIN_METHODS or (gives_part and _works_on_cpu(proof, call, differences))
    if isinstance(user, ir.Compare) and user.op not in kinds.COMPARISONS:
        return user.op.startswith("is") or isinstance(user.left, ir.Const)
    if isinstance(user, ir.BinOp | ir.Compare):
        other = user.left if user.right is use else user.right
        return kinds.is_number(proof, other) and _works_on_cpu(proof, user, differences)
    builtin = kinds.torch_name(proof, user, "builtins")
    called = method_call(user)
    is_formatted = called is not None and called[1] == "format" and isinstance(called[0], ir.Const)
    is_field = isinstance(outline.user(user) if isinstance(user, ir.Opaque) else user, ir.FString)
    if builtin == "print" or is_formatted or is_field:
        differences.append(use)
        return True
    if called and is_copying_load(user) and is_first_argument(user, use):
        return _copies_from_it(proof, user, called[0], differences)
    return builtin in _PLAIN_RESULTS or isinstance(user, ir.If)


def _copies_from_it(proof: Proof, call: ir.Call, receiver: ir.Expr, differences: list[Any]) -> bool:
    """Modules and optimizers copy what they load to their own device. Other objects may keep it as it is."""
    if not kinds.LOAD_HOOKS.isdisjoint(proof.outline.spelt):
        return False
    if kinds.is_module(proof, receiver):
        return True
    differences.append(call)
    built = kinds.constructors(proof, receiver)
    if built and all(proof.outline.meaning(one.func).startswith(_COPYING_PACKAGES) for one in built):
        return True
    return _is_used_as_module(proof, receiver)


@recursive
def _is_used_as_module(proof: Proof, node: ir.Expr) -> bool:
    """Its class is not in view, so this allows only an unsafe fix."""
    outline = proof.outline
    params = [binding.node for binding in outline.reaching(node)] if isinstance(node, ir.Name) else []
    if params and all(outline.meaning(getattr(one, "annotation", None)) == "torch.nn.Module" for one in params):
        return True
    name = dotted(node)
    # Of a trainer too one may call `eval`, but it cannot be called itself.
    is_called = any(dotted(call.func) == name for call in outline.by_type[ir.Call])
    signs = ("parameters", "named_parameters", "eval") if is_called else ("parameters", "named_parameters")
    receivers = (method.value for sign in signs for method in outline.attributes[sign])
    if name and any(dotted(one) == name and outline.scope(one) is outline.scope(node) for one in receivers):
        return True
    earlier = sources(proof, node)
    return bool(earlier) and all(_is_used_as_module(proof, one) for one in earlier)
