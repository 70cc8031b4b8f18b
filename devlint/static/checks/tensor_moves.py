"""Moves that are thrown away, that cost a tensor its gradient, that cannot succeed, or that have not finished."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static.checks.placement import is_real, name_of, tensors_in, why
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic, FixHint, FixKind
from devlint.static.interpreter.conditions import FLAG
from devlint.static.trace import roles
from devlint.static.trace.events import EarlyRead, LeafUsed, MoveDropped, MoveOverridden, Placed
from devlint.static.trace.evidence import about
from devlint.static.trace.values import Tensor

_LEAF_USES = {
    "optimizer": ("an optimizer refuses it", "given to an optimizer here"),
    "grad": ("its `.grad` stays None", "its gradient is read here"),
    "rebound": ("the optimizer goes on updating the original", "the name now means the copy"),
    "attribute": ("the module does not register it, and it is never trained", "stored as a plain attribute"),
}


def check(run: Run) -> Iterator[Diagnostic | None]:
    yield from (_dropped(run, event) for event in run.events(MoveDropped))
    yield from (_gives_nothing(run, event) for event in run.events(MoveOverridden))
    yield from (_leaf(run, event) for event in run.events(LeafUsed))
    yield from (_impossible(run, event) for event in run.events(Placed))
    yield from (_early_read(run, event) for event in run.events(EarlyRead))


def _dropped(run: Run, event: MoveDropped) -> Diagnostic | None:
    """A clash that follows from it is an error, with this as its cause. By itself it only does nothing."""
    point, reach = event.point, run.reach(event.point)
    for when, tensor in tensors_in(event.operand.tensor):
        unproven = tensor.claim is not None and (tensor.claim.role is roles.SHAPED or about(tensor.claim).has_fields)
        if not unproven and point.site.path == run.path and run.happens(reach, when, is_real(run, reach, tensor)):
            name, method = event.operand.name or "x", event.method
            moved = name_of(event.operand, "the tensor")
            message = f"the result of `.{method}()` is thrown away, so {moved} does not move"
            label = "a tensor's move returns a copy; only a module moves in place"
            remedy = f"assign it: `{name} = {name}.{method}({'...' if event.has_arguments else ''})`"
            fix = None if tensor.origin.weights else FixHint(FixKind.ASSIGN_RESULT, point.site)
            return run.report("DVL014", message, point, label, [], remedy, severity="warning", fix=fix)
    return None


def _gives_nothing(run: Run, event: MoveOverridden) -> Diagnostic | None:
    message = f"this module's `{event.method}` returns nothing, so `model = model.{event.method}(...)` gives None"
    return run.report("DVL038", message, event.point, "torch's returns the module", [], "end it with `return self`")


def _leaf(run: Run, event: LeafUsed) -> Diagnostic | None:
    reach = run.reach(event.point)
    firm = run.never(
        reach, event.tensor, lambda one: isinstance(one, Tensor) and not one.unleafed and one.device.kind != "cpu"
    )
    for when, tensor in tensors_in(event.tensor):
        if tensor.unleafed is not None and tensor.device.kind != "unknown" and run.happens(reach, when, firm):
            effect, label = _LEAF_USES[event.use]
            message = f"a leaf is moved after it is made, and the copy is no leaf: {effect}"
            related = [(tensor.unleafed[0], "on a GPU this returns a copy; on the CPU, the leaf itself")]
            remedy = "move it first, then set `requires_grad`; or make it with both `device=` and `requires_grad=True`"
            if tensor.unleafed[1]:
                remedy = "move the data first, as in `nn.Parameter(data.to(device))`, or move the whole module"
            return run.report("DVL015", message, event.point, label, related, remedy)
    return None


def _impossible(run: Run, event: Placed) -> Diagnostic | None:
    reach = run.reach(event.point)
    for when, tensor in tensors_in(event.after):
        if tensor.dtype == "float64" and tensor.device.kind == "mps" and run.happens(reach, when):
            related = [(tensor.origin.made, "float64 from here")]
            remedy = "cast before the move: `x.float().to(device)`"
            message = "a float64 tensor is sent to mps, which has no such type"
            return run.report("DVL028", message, event.point, "fails on a Mac", related, remedy, cause=event.point.site)
    firm = run.never(reach, event.before, lambda one: isinstance(one, Tensor) and one.device.kind != "meta", FLAG)
    for when, tensor in tensors_in(event.before):
        for also, moved in tensors_in(event.after) if tensor.device.kind == "meta" else ():
            if moved.device.kind not in ("meta", "unknown") and run.happens(reach, when, also, firm):
                message = "a tensor is still on meta, where it holds no data"
                related = [(why(tensor)[0], "made on meta, and never given real values")]
                remedy = "use `to_empty(device=...)`, or load with `assign=True` and rebuild non-persistent buffers"
                return run.report("DVL027", message, event.point, "cannot copy out of a meta tensor", related, remedy)
    return None


def _early_read(run: Run, event: EarlyRead) -> Diagnostic | None:
    if not run.happens(run.reach(event.point)):
        return None
    message = "a `non_blocking` copy from the GPU to cpu is read before it is known to have finished"
    related = [(event.copy, "returns at once, while the copy goes on")]
    remedy = "call `torch.cuda.synchronize()` before reading, or drop `non_blocking=True`"
    return run.report("DVL029", message, event.point, "may read stale memory, with no error", related, remedy)
