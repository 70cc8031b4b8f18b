"""The mistakes that show in a checkpoint's contents. They carry the codes that `check` and the guard give them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from devlint.checkpoint.contents import Contents, Part, device_order, is_parallel_wrapper
from devlint.checkpoint.formats import Saved
from devlint.checkpoint.values import Instance, Tensor
from devlint.knowledge.catalog import Severity
from devlint.knowledge.state_dicts import SCALARS, WRAPPER_PREFIXES

_LEADING_PREFIXES = re.compile(rf"(?:(?:{'|'.join(WRAPPER_PREFIXES)})\.)*")


class Finding(NamedTuple):
    code: str
    severity: Severity
    key: str | None  # Where in the checkpoint, as dotted keys; None for the whole of it.
    message: str
    help: str


def find(saved: Saved, contents: Contents) -> list[Finding]:
    found = [*_devices(saved, contents)]
    weights = [part for part in contents.parts if part.role != "optimizer state"]
    weights_on = {device for part in weights for device in _weight_devices(part, contents)}
    for part in contents.parts:
        if part.role == "module":
            found += _wrapper(part, contents)
        elif part.role == "state dict":
            found += _prefixes(part, contents)
        else:
            found += _optimizer(part, weights_on, contents)
    return found


def accelerators(devices: Iterable[str]) -> list[str]:
    return sorted({device for device in devices if not device.startswith(("cpu", "meta"))}, key=device_order)


def key_of(part: Part) -> str | None:
    return ".".join(part.path) or None


def subject(part: Part) -> str:
    return f"`{key_of(part)}`" if part.path else "the file"


def listed(names: Iterable[str]) -> str:
    *first, last = names
    if len(first) > 7:
        first, last = first[:7], f"{len(first) - 6} more"
    return f"{', '.join(first)} and {last}" if first else last


def _devices(saved: Saved, contents: Contents) -> Iterator[Finding]:
    if devices := accelerators(contents.devices):
        message = f"a load with no map_location puts tensors on {listed(devices)}"
        yield Finding("DVL002", "warning", None, message, 'load with map_location="cpu", then move the model')
    if devices := accelerators(saved.devices_in_code):
        message = f"the TorchScript code names {listed(devices)}, which map_location does not change"
        yield Finding("DVL021", "warning", None, message, "trace the model again on the device it will run on")
    if meta := contents.devices.get("meta"):
        message = (
            f"{meta.tensors:,} of the tensors {'was' if meta.tensors == 1 else 'were'} saved on meta, with no data"
        )
        yield Finding("DVL027", "warning", None, message, "load or gather the real weights before saving")


def _wrapper(part: Part, contents: Contents) -> Iterator[Finding]:
    attributes = contents.fields(part.value.state)
    if not is_parallel_wrapper(part.value, attributes):
        return
    distributed = part.value.kind.endswith("DistributedDataParallel") or "find_unused_parameters" in attributes
    message = f"{subject(part)} is a {'Distributed' * distributed}DataParallel wrapper, pickled whole"
    ids = attributes.get("device_ids")
    if isinstance(ids, list) and 0 < len(ids) <= 64 and all(type(index) is int for index in ids):
        message += f": it keeps device_ids={ids} whatever map_location says"
    if distributed:
        message += "; it loads only inside an initialised process group"
    yield Finding("DVL003", "warning", key_of(part), message, "load it once and save its `.module.state_dict()`")


def _prefixes(part: Part, contents: Contents) -> Iterator[Finding]:
    keys = [key for key, value in contents.fields(part.value).items() if isinstance(value, Tensor)]
    # One key without it, such as AveragedModel's `n_averaged`, shows that `module` is an ordinary submodule.
    leading = min((match[0] for key in keys if (match := _LEADING_PREFIXES.match(key))), key=len)
    if leading and all(key.startswith(leading) for key in keys):
        sources = " and ".join(wrapper for prefix, wrapper in WRAPPER_PREFIXES.items() if prefix in leading)
        message = f"every key in {subject(part)} starts with `{leading[:80]}`, from {sources}"
        remedy = f'{{k.removeprefix("{leading[:80]}"): v for k, v in state.items()}}'
    elif compiled := sum("_orig_mod." in key for key in keys):
        message = f"{compiled} of the {len(keys)} keys in {subject(part)} contain `_orig_mod.`, from torch.compile"
        remedy = '{k.replace("_orig_mod.", ""): v for k, v in state.items()}'
    else:
        return
    yield Finding("DVL023", "warning", key_of(part), message, f"for a plain model, load {remedy}")


def _weight_devices(part: Part, contents: Contents) -> Iterable[str]:
    if part.role == "module":
        return contents.usage(part.value)
    entries = contents.fields(part.value)
    # Saved generator states make a dict of tensors too, and say nothing of where the model was.
    is_weights = "_metadata" in contents.fields(part.value.state) or any(
        "." in key or key in ("weight", "bias") for key in entries
    )
    return [value.device for value in entries.values() if isinstance(value, Tensor) and is_weights]


def _optimizer(part: Part, weights_on: set[str], contents: Contents) -> Iterator[Finding]:
    optimizer = contents.fields(part.value) or contents.fields(part.value.state)
    state, groups = optimizer["state"], optimizer["param_groups"]
    if not isinstance(state, Instance) or not isinstance(groups, list):
        return
    contents.spend(len(state.keys_and_values or ()) + len(groups))
    moments_on: set[str] = set()
    steps_on: set[str] = set()
    for _, of_parameter in state.pairs():
        tensors = {key: item for key, item in contents.fields(of_parameter).items() if isinstance(item, Tensor)}
        moments_on.update(tensor.device for key, tensor in tensors.items() if key not in SCALARS)
        if "step" in tensors and "ax" not in tensors:  # ASGD, which has `ax`, keeps its step beside the parameter.
            steps_on.add(tensors["step"].device)
    if weights_on and moments_on - weights_on:
        state_place, weights_place = (listed(sorted(on, key=device_order)) for on in (moments_on, weights_on))
        message = (
            f"the optimizer state in {subject(part)} is on {state_place}, apart from the weights on {weights_place}"
        )
        remedy = "to resume, move the model first and load the optimizer after it: the state follows the parameters"
        yield Finding("DVL004", "warning", key_of(part), message, remedy)
    flags = [contents.fields(group) for group in groups]
    on_device_by_design = any(group.get(mode) in (True, 1) for group in flags for mode in ("fused", "capturable"))
    if accelerators(steps_on) and not on_device_by_design:
        message = (
            f"the `step` counters in {subject(part)} are on {listed(accelerators(steps_on))}, which slows each step"
        )
        yield Finding("DVL026", "warning", key_of(part), message, 'map_location="cpu" puts them back on the CPU')
