"""A GPU tensor where only the CPU will do, and the reverse."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static.checks.placement import (
    device_text,
    find_clash,
    gpu_alternatives,
    is_asked_for,
    name_of,
    why,
)
from devlint.static.checks.run import Run
from devlint.static.checks.witness import graded
from devlint.static.diagnostic import Diagnostic, FixHint, FixKind, Site
from devlint.static.trace.events import Drawn, HostUse, Operand
from devlint.static.trace.evidence import symbol_kind

_NEEDS = {
    "numpy": ("NumPy works on CPU memory only", "call `.cpu()` first"),
    "converted": (
        "converts it to a NumPy array, which needs CPU memory",
        "pass `.detach().cpu()`, or `.item()` for a number",
    ),
    "lengths": ("needs them on the CPU", "leave them on the CPU, or pass `.cpu()`"),
    "rng": ("needs a CPU tensor, also for CUDA's generator", 'load the checkpoint with `map_location="cpu"`'),
    "pin": ("only CPU tensors can be pinned", "pin first and move afterwards, or do not pin"),
    "legacy": (
        "this constructor takes CPU data only",
        "use `.float()`, `.long()` or `.to(dtype)`, which keep the device",
    ),
}


def check(run: Run) -> Iterator[Diagnostic | None]:
    yield from (_on_host(run, event) for event in run.events(HostUse))
    yield from (_generator(run, event) for event in run.events(Drawn))


def _on_host(run: Run, event: HostUse) -> Diagnostic | None:
    point, operand = event.point, event.operand
    for when, tensor in gpu_alternatives(run, point, operand.tensor):
        # Whether an input is on the CPU is up to the caller. `.detach()` shows that it comes from a model, though.
        doubtful = symbol_kind(tensor.device) == "input"
        is_expected = event.kind in ("numpy", "converted") and is_asked_for(tensor.device)
        from_model = event.kind == "numpy" and tensor.grad == "detached" and tensor.origin.how == "input"
        if doubtful and not (from_model or is_expected):
            continue
        if run.happens(when):
            label, remedy = _NEEDS[event.kind]
            fix = None
            if operand.node is not None and event.kind != "pin" and not operand.nested:
                fix = FixHint(FixKind.ADD_CPU, Site(point.site.path, operand.node.id))
            name = name_of(operand, "a list" if operand.nested else "a tensor")
            verb = "holds a tensor" if operand.nested else "is"
            where = "can be on a GPU" if doubtful else f"{verb} on {device_text(tensor.device)}"
            operation = event.operation if " " in event.operation else f"`{event.operation}`"
            message = f"{name} {where}, but {operation} needs it on cpu"
            if (dropped := tensor.origin.dropped) is not None:
                related = [(dropped, "this returns a moved copy, which is thrown away")]
                fix = FixHint(FixKind.ASSIGN_RESULT, dropped)
                found = run.report("DVL014", message, point, label, related, "assign the result of the move", fix=fix)
            else:
                found = run.report("DVL016", message, point, label, [why(tensor)], remedy, cause=point.site, fix=fix)
            return graded(found, point, tensor.device)
    return None


def _generator(run: Run, event: Drawn) -> Diagnostic | None:
    generator = Operand(event.generator, None)
    clash = find_clash(run, event.point, Operand(event.result, None), generator)
    if clash is None or clash.stray.device.kind == clash.other.device.kind:
        return None
    source, result = (clash.stray, clash.other) if clash.stray_operand is generator else (clash.other, clash.stray)
    message = (
        f"the generator is on {device_text(source.device)}, but {event.operation} draws on {device_text(result.device)}"
    )
    made = "the sampler's generator is on cpu" if event.sampler else "the generator is made here"
    remedy = "make the generator on that device: `torch.Generator(device)`"
    if event.sampler:
        remedy = "leave the default device alone, or give the loader `generator=torch.Generator(device)`"
    related = [(source.origin.site, made), why(result)]
    found = run.report(
        "DVL019", message, event.point, "their device types must match", related, remedy, cause=event.point.site
    )
    return graded(found, event.point, clash.other.device)
