"""Operands on different devices. The rule that is reported depends on why they are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from devlint.knowledge.catalog import Severity
from devlint.static.checks.placement import (
    Clash,
    device_text,
    find_clash,
    gpu_alternatives,
    is_real,
    name_of,
    picked_by,
    tensors_in,
    why,
)
from devlint.static.checks.run import Run
from devlint.static.checks.witness import graded
from devlint.static.diagnostic import Diagnostic, FixHint, FixKind, Site
from devlint.static.interpreter import facts
from devlint.static.interpreter.conditions import FLAG
from devlint.static.interpreter.heap import Unknown
from devlint.static.interpreter.values import alternatives
from devlint.static.trace import roles
from devlint.static.trace.events import MadeOfTensors, Meeting, Point, Replicated, TensorMade
from devlint.static.trace.evidence import IS_TENSOR, is_initial, is_on_default, symbol_kind
from devlint.static.trace.values import CPU, META, DeviceValue, Left, Tensor, devices_of, is_kind


class Cause(NamedTuple):
    code: str
    labels: list[tuple[Site | None, str]]
    help: str
    fix: FixHint | None = None


def check(run: Run) -> Iterator[Diagnostic | None]:
    seen = set()
    for event in run.events(Meeting):
        key = (event.point.site, event.point.guard, event.first.tensor, event.second.tensor)
        if key in seen:
            continue
        seen.add(key)
        clash = find_clash(run, event.point, event.first, event.second)
        left = clash.stray.origin.left if clash else None
        if left and left.moved is None and left.name in run.file.set_from_outside:
            continue
        yield _report(run, event, clash) if clash else _without_clash(run, event)


def _without_clash(run: Run, event: Meeting) -> Diagnostic | None:
    return (
        _meta(run, event)
        or _cuda_beside_input(run, event)
        or _cuda_beside_option(run, event)
        or _default_beside_input(run, event)
    )


def _report(run: Run, event: Meeting, clash: Clash) -> Diagnostic | None:
    stray, other = clash.stray, clash.other
    first = name_of(clash.stray_operand, "one operand")
    model = _unmoved_model(event.point, clash)
    first = _is_on(f"{first} in `{model}`" if model else first, stray)
    fallback = "its input" if clash.stray_operand.role == "weights" else "the other operand"
    second = _is_on(name_of(clash.other_operand, fallback), other)
    cause = _cause(run, event.point, clash)
    if any(made.site == stray.origin.site for made in run.events(MadeOfTensors)):
        # Adding `device=` would stop the crash, and leave a model that silently does not train.
        cause = cause._replace(help="use `torch.stack`, which keeps their device and their gradients", fix=None)
    label = f"{event.operation} needs them on one device"
    related = [*cause.labels, why(other)]
    run.explained.add(stray.origin.site)
    # A caller's model may be meant to be on the CPU, as it often is for an export.
    severity: Severity = "warning" if is_initial(other.device) and clash.other_operand.role == "weights" else "error"
    if stray.origin.left is not None and stray.origin.left.kind == "state":
        severity = "warning"  # No move between the two calls is in sight.
    if stray.origin.left is not None and stray.origin.left.base_is_unread:
        severity, label = "warning", f"{label}, unless the base class, which was not read, moves plain attributes"
    if clash.stray_operand.role == "unread" or stray.origin.how == "built":
        severity, label = "warning", f"{label}, unless its code, which was not read, sees to that"
    found = run.report(
        cause.code, f"{first}, but {second}", event.point, label, related, cause.help, severity=severity, fix=cause.fix
    )
    if found and cause.code == "DVL012" and stray.origin.weights:
        found = found._replace(cause=event.point.site)  # The layers of one block are one mistake.
    return graded(found, event.point, other.device)


def _unmoved_model(point: Point, clash: Clash) -> str:
    """The name under which the running model was called, if the whole of it is what was left on the CPU."""
    if point.model is None or clash.stray_operand.role != "weights" or clash.stray.origin.left is not None:
        return ""
    return point.model.name if devices_of(point.model.weights) == {CPU} == {clash.stray.device} else ""


def _is_on(name: str, tensor: Tensor) -> str:
    return f"{name} {'are' if name.startswith('the weights') else 'is'} on {device_text(tensor.device)}"


def _cause(run: Run, point: Point, clash: Clash) -> Cause:
    stray, other = clash.stray, clash.other
    origin, on_cpu = stray.origin, stray.device.kind == "cpu"
    for tensor in (stray, other):
        if (dropped := tensor.origin.dropped) is not None:
            labels = [(dropped, "this returns a moved copy, which is thrown away"), why(stray)]
            return Cause("DVL014", labels, "assign the result of the move", FixHint(FixKind.ASSIGN_RESULT, dropped))
    if traced := next((tensor for tensor in (stray, other) if tensor.origin.how == "traced"), None):
        remedy = "trace on the device that will run it, or move an export with `move_to_device_pass`"
        return Cause("DVL013", [why(traced)], remedy)
    if point.replica is not None and not on_cpu:
        labels = [why(stray), (point.replica, "each replica runs on its own GPU")]
        return Cause("DVL025", labels, "take the device from the input, as in `device=x.device`, or register a buffer")
    for tensor, opposite in ((stray, other), (other, stray)):
        if tensor.origin.left is not None and (tensor is stray or opposite.origin.how == "moved"):
            return _left_behind(tensor, tensor.origin.left)
    for tensor in (stray, other):
        if tensor.origin.was_split:
            labels = [(tensor.origin.site, "moves every part to one device, undoing the split")]
            return Cause("DVL009", labels, "do not move a model that places its own parts")
        if tensor.origin.defaulted is not None:
            labels = [(tensor.origin.defaulted, "this call leaves `device` to its default"), why(tensor)]
            return Cause("DVL020", labels, "pass the device on: `device=device`")
    if not on_cpu:
        return _other_gpu(clash)
    came_from_gpu = origin.before is not None and origin.before.kind in ("cuda", "symbolic")
    if origin.weights and origin.how == "moved" and origin.fixed and came_from_gpu and not other.origin.weights:
        labels = [(origin.site, "the model is moved to the CPU here, in place, and not back")]
        remedy = "leave the model where it is: `torch.save(model.state_dict(), path)` works on a GPU"
        if origin.before is not None and (framework := picked_by(origin.before)):
            remedy = f"{framework} returns the model to the CPU when it is done: move it again, with `.to(device)`"
        return Cause("DVL007", labels, remedy)
    if origin.how in ("moved", "chosen") and not origin.fixed and other.origin.fixed:
        labels = [(other.origin.site, "on CUDA whatever device was chosen"), why(stray)]
        return Cause("DVL021", labels, "use the chosen device here too: `.to(device)`")
    meets_input = clash.other_operand.role != "weights" or symbol_kind(other.device) in ("input", "module")
    in_library_code = origin.scope in ("module", "forward") or (origin.scope == "function" and meets_input)
    if origin.how == "factory" and not origin.weights and in_library_code:
        return _made_without_device(run, clash)
    if origin.weights and origin.scope == "forward":
        return Cause("DVL012", [why(stray)], "build it in `__init__`, so that it is trained and moves with the module")
    if origin.weights and clash.stray_operand.role != "weights" and origin.made and origin.made == other.origin.made:
        labels = [(other.origin.site, "the weights move here, but a copy that was taken before stays on cpu")]
        return Cause("DVL011", labels, "take the copy after the model is moved, or move the copy too")
    if origin.weights:
        labels = [(origin.model, "the model is built on cpu here"), why(stray)]
        model = f"`{name}`" if (name := _unmoved_model(point, clash)) else "it"
        return Cause("DVL011", labels, f"move {model} with `.to(device)` before it is used, after its layers are added")
    name, device = clash.stray_operand.name, _device_expression(run, clash) or "device"
    remedy = f"move it first: `{name} = {name}.to({device})`" if name else f"move it first, with `.to({device})`"
    if clash.other_operand.role == "index" and (index := clash.other_operand.name):
        remedy += f"; or keep it on cpu, and index with `{index}.cpu()`"
    elif origin.how == "moved" and origin.fixed and came_from_gpu:
        remedy = "keep both on one device: drop the move to the CPU, or move the other operand there too"
    elif stray.rank == 0 and clash.stray_operand.accepts == "none":
        remedy += ". A 0-dim CPU tensor may join in arithmetic, but not here"
    return Cause("DVL011", [why(stray)], remedy, _add_device(run, clash))


def _other_gpu(clash: Clash) -> Cause:
    stray, other = clash.stray, clash.other
    if stray.origin.fixed and stray.device.which == 0 and not isinstance(other.device.which, int):
        remedy = (
            "name the GPU in use here too, or call `torch.cuda.set_device` first: a bare `cuda` is GPU 0 until then"
        )
        return Cause("DVL022", [why(stray)], remedy)
    return Cause("DVL011", [why(stray)], "move one to the other's GPU: `.to(other.device)`")


def _left_behind(tensor: Tensor, left: Left) -> Cause:
    name = f"`self.{left.name}`"
    moved = (left.moved, "this moves parameters, buffers and submodules only")
    fix = None
    if left.kind == "device":
        labels = [(left.stored, f"{name} is stored here, and `.to()` does not update it"), moved]
        return Cause("DVL013", labels, "take the device from an input or a parameter when it is needed")
    if left.kind == "state":
        labels = [
            (left.stored, f"{name} is a plain attribute: `.to()` does not move it"),
            (tensor.origin.site, "this stores a tensor there, which a later move of the module leaves behind"),
        ]
        return Cause("DVL013", labels, "register it as a buffer, or move it where it is used: `.to(x.device)`")
    if left.kind != "tensor":
        container = ("Module" if tensor.origin.how == "layer" else "Parameter") + left.kind.title()
        labels = [(left.stored, f"what a plain {left.kind} holds is not registered"), moved]
        if left.stored and tensor.origin.how == "layer":
            fix = FixHint(FixKind.USE_CONTAINER, left.stored, container)
        return Cause("DVL013", labels, f"hold them in `nn.{container}`", fix)
    if tensor.grad == "leaf":
        remedy = "make it an `nn.Parameter`"
    elif tensor.origin.scope == "forward" or tensor.origin.how != "factory" or left.nested:
        remedy = "register it as a buffer, or move it where it is used: `.to(x.device)`"
    else:
        remedy = f'register it: `self.register_buffer("{left.name}", ..., persistent=False)`'
        fix = left.stored and FixHint(FixKind.REGISTER_BUFFER, left.stored)
    missed = "the class's own `to` does not move it" if left.overrides_to else "`.to()` does not move it"
    return Cause("DVL013", [(left.stored, f"{name} is a plain attribute: {missed}"), moved, why(tensor)], remedy, fix)


def _made_without_device(run: Run, clash: Clash) -> Cause:
    fix = _add_device(run, clash)
    other = clash.other_operand.name if clash.other_operand.role != "weights" else ""
    device = _device_expression(run, clash) or (f"{other}.device" if other else "...")
    remedy = f"make it with `device={device}`" if clash.stray.origin.call else f"move it with `.to({device})`"
    return Cause("DVL012", [why(clash.stray)], remedy, fix)


def _add_device(run: Run, clash: Clash) -> FixHint | None:
    origin, device = clash.stray.origin, _device_expression(run, clash)
    return (
        FixHint(FixKind.ADD_DEVICE, origin.site, device) if origin.how == "factory" and origin.site and device else None
    )


def _device_expression(run: Run, clash: Clash) -> str:
    """How the other operand's device could be written where the stray tensor is made."""
    wanted = devices_of(clash.other_operand.tensor)
    follows_inputs = symbol_kind(clash.other.device) in ("input", "module")
    found = []
    origin = clash.stray.origin
    made = next((one for one in run.events(TensorMade) if (one.site, one.entry) == (origin.site, origin.entry)), None)
    if made is None:
        return ""
    for name, value in made.names.items():
        named = {one.device if isinstance(one, DeviceValue) else None for _, one in alternatives(value)}
        if name == "device" and (
            named == wanted or {device.which for device in wanted} == {value} or isinstance(value, str)
        ):
            found.append((0, "device"))
        elif isinstance(value, Unknown) and value.source == "input" and follows_inputs:
            if value.role in (roles.TENSOR, roles.SHAPED) and not value.optional and IS_TENSOR not in value.answers:
                found.append((1, f"{name}.device"))
        elif all(isinstance(one, Tensor) for _, one in alternatives(value)) and devices_of(value) == wanted:
            found.append((2, f"{name}.device"))
        elif value is made.module is not None and clash.other.origin.weights and not run.events(Replicated):
            found.append((3, f"next({name}.parameters()).device"))
    return min(found, key=lambda pair: pair[0])[1] if found else ""


def _meta(run: Run, event: Meeting) -> Diagnostic | None:
    for hollow, solid in ((event.first, event.second), (event.second, event.first)):
        if META not in devices_of(hollow.tensor):
            continue
        reach = run.reach(event.point)
        firm = run.never(reach, hollow.tensor, lambda one: isinstance(one, Tensor) and one.device.kind != "meta", FLAG)
        for when, tensor in tensors_in(hollow.tensor):
            for also, other in tensors_in(solid.tensor) if tensor.device.kind == "meta" else ():
                real = other.device.kind == "cuda" or (
                    other.device.kind == "cpu" and other.rank and solid.accepts != "any"
                )
                if (real or symbol_kind(other.device) == "chosen") and run.happens(
                    reach, firm, when, also, is_real(run, reach, other)
                ):
                    message = f"{_is_on(name_of(hollow, 'one operand'), tensor)}, where tensors hold no data"
                    related = [(tensor.origin.site, "made on meta, and never given real values")]
                    remedy = "load with `assign=True`, or call `to_empty(device=...)` and then load or initialise"
                    return run.report("DVL027", message, event.point, "used with real data here", related, remedy)
    return None


def _cuda_beside_input(run: Run, event: Meeting) -> Diagnostic | None:
    """A function that works on its inputs' device makes one of its tensors on CUDA regardless."""
    point = event.point
    if not point.entry.number or point.entry.host_side or run.superseded(point):
        return None
    for fixed, given in ((event.first, event.second), (event.second, event.first)):
        made = [(when, one) for when, one in tensors_in(fixed.tensor) if one.device.kind == "cuda" and one.origin.fixed]
        if len(made) != 1 or given.accepts == "any":
            continue
        on_cuda, tensor = made[0]
        if (
            tensor.origin.made is None
            or tensor.origin.weights
            or tensor.origin.entry not in (point.entry.number, point.entry.constructor)
        ):
            continue
        for when, other in tensors_in(given.tensor):
            if symbol_kind(other.device) not in ("input", "module"):
                continue
            reach = run.reach(point)
            meets = run.all_of(reach, when, on_cuda, is_real(run, reach, other))
            input_elsewhere = run.logic.negate(is_kind(run, other.device, "cuda"))
            operand, origin = _is_on(name_of(fixed, "one operand"), tensor), tensor.origin
            remedy = "take the device from the input, as in `device=x.device`"
            if (
                fixed.tensor == tensor
                and fixed.role != "unread"
                and run.happens(meets, run.logic.negate(run.file.has_gpu), input_elsewhere)
            ):
                related = [
                    (origin.defaulted, "this call leaves `device` to its default"),
                    (origin.site, "CUDA is fixed here"),
                ]
                code = "DVL021" if origin.defaulted is None else "DVL020"
                message = f"{operand} whatever device the input is on"
                return run.report(code, message, point, "fails for an input on any other device", related, remedy)
            if run.happens(meets) and not run.logic.overlap(meets, input_elsewhere):
                related = [(origin.site, "the current GPU, which is 0 unless it has been set")]
                message = f"{operand}, but not on the input's own GPU"
                return run.report("DVL022", message, point, "fails for an input on any other GPU", related, remedy)
    return None


def _cuda_beside_option(run: Run, event: Meeting) -> Diagnostic | None:
    """A tensor goes to a GPU whenever there is one, and meets another on a device that is the CPU by default."""
    point = event.point
    for fixed, given in ((event.first, event.second), (event.second, event.first)):
        for also, other in tensors_in(given.tensor) if given.accepts != "any" else ():
            option = other.device.which
            if not (isinstance(option, Unknown) and option.source == "option" and option.default == "cpu"):
                continue
            is_bound = other.rank or given.accepts == "none"
            for when, tensor in gpu_alternatives(run, point, fixed.tensor) if is_bound else ():
                if tensor.device.kind == "cuda" and run.happens(when, also, facts.equals(run, option, "cpu")):
                    first, second = _is_on(name_of(fixed, "one operand"), tensor), name_of(given, "the other")
                    message = f"{first}, but {second} is on `{option.name}`, which is cpu by default"
                    related = [(tensor.origin.site, "on CUDA whatever device was chosen"), why(other)]
                    label = f"{event.operation} needs them on one device"
                    return run.report("DVL021", message, point, label, related, "use the chosen device here too")
    return None


def _default_beside_input(run: Run, event: Meeting) -> Diagnostic | None:
    """A function makes a tensor on a `device` that may be left out, though an input says where it has to be."""
    point = event.point
    for made, given in ((event.first, event.second), (event.second, event.first)):
        for when, tensor in tensors_in(made.tensor) if made.accepts != "any" else ():
            symbol = tensor.device.which
            if not (isinstance(symbol, Unknown) and is_on_default(tensor) and (tensor.rank or made.accepts == "none")):
                continue
            if tensor.origin.entry != point.entry.number:
                continue  # A constructor cannot know where later inputs will be.
            left_out = facts.is_none(run, symbol)
            for also, other in gpu_alternatives(run, point, given.tensor):
                if symbol_kind(other.device) != "chosen" and run.happens(when, also, left_out):
                    return _report_default(run, event, Clash(tensor, other, made, given), symbol)
    return None


def _report_default(run: Run, event: Meeting, clash: Clash, symbol: Unknown) -> Diagnostic | None:
    first = f"{name_of(clash.stray_operand, 'one operand')} is on cpu if `{symbol.name}` is left out"
    message = f"{first}, but {_is_on(name_of(clash.other_operand, 'the other operand'), clash.other)}"
    related = [(clash.stray.origin.site, "`device=None` means the CPU"), why(clash.other)]
    remedy = f"where `{symbol.name}` is None, take the input's device"
    label = f"{event.operation} needs them on one device"
    found = run.report("DVL012", message, event.point, label, related, remedy, severity="warning")
    return graded(found, event.point, clash.other.device)
