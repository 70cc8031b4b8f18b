"""A model's `load_state_dict`: keys that miss, loads that do nothing, and copies between GPUs."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from devlint.knowledge.state_dicts import without_wrappers
from devlint.live.findings import Event, Finding, Offender, listing
from devlint.live.frames import author, called_by_user, user_place
from devlint.runtime.objects import children, is_sharded, join, modules_in, own_buffers, own_parameters

_UNWRAP = (
    "save devlint.cpu_state_dict(model), which leaves out the prefixes of DataParallel, DDP and torch.compile, "
    "and load it into the model before wrapping it"
)
_SAMPLED_KEYS = 3
_SAMPLED_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


class Copy(NamedTuple):
    key: str
    source: Tensor
    target: Tensor


def targets(module: nn.Module, path: str = "") -> dict[str, Tensor]:
    """What a load fills, by key. Calling `state_dict()` would run hooks, and under FSDP a collective."""
    transient = vars(module).get("_non_persistent_buffers_set", ())
    own = own_parameters(module) + [(name, buffer) for name, buffer in own_buffers(module) if name not in transient]
    found = {join(path, name): tensor for name, tensor in own}
    for name, child in children(module):
        found.update(targets(child, join(path, name)))
    return found


def copies(module: nn.Module, saved: Mapping[str, object]) -> list[Copy]:
    pairs = ((key, saved[key], target) for key, target in targets(module).items() if key in saved)
    return [Copy(key, source, target) for key, source, target in pairs if isinstance(source, Tensor)]


def _between_gpus(module: nn.Module, saved: Mapping[str, object]) -> list[Copy]:
    return [
        copy
        for copy in copies(module, saved)
        if copy.source.device != copy.target.device
        and {copy.source.device.type, copy.target.device.type}.isdisjoint({"cpu", "meta"})
        and not is_sharded(copy.target)
    ]


def check_crossing(module: nn.Module, saved: Mapping[str, object]) -> Iterator[Finding]:
    if crossing := _between_gpus(module, saved):
        yield Finding(
            "DVL030",
            f"load_state_dict() copies {{count}} {{tensor|tensors}} straight from {_route(crossing)}: "
            "some hosts corrupt such copies without any error",
            'load the file with map_location="cpu", so that the weights pass through the host',
            [Offender(key, source.device, target.device) for key, source, target in crossing],
            [Event("weights loaded", user_place())],
            "warning",
        )


def check_arrival(module: nn.Module, saved: Mapping[str, object]) -> Iterator[Finding]:
    """Compare through the CPU, one tensor at a time: a comparison on the GPU would use the link in question."""
    # Tied weights are written once for each of their keys, and the last one stays.
    last = {id(copy.target): copy for copy in _between_gpus(module, saved)}.values()
    damaged = [copy for copy in last if _comparable(copy) and _differ(copy.source, copy.target)]
    if damaged and any(_rewrites_weights(inner) for inner in modules_in(module)):
        damaged = [copy for copy in damaged if _differ(copy.source, copy.source.detach().to(copy.target.device))]
    if damaged:
        yield Finding(
            "DVL030",
            f"{{count}} {{tensor was|tensors were}} corrupted on the way from {_route(damaged)}",
            'this host\'s GPU-to-GPU copies are faulty: run `devlint doctor`, and load with map_location="cpu"',
            [
                Offender(key, source.device, target.device, problem=f"on {target.device} differs from its source")
                for key, source, target in damaged
            ],
            [Event("weights loaded", user_place())],
        )


def _route(crossing: list[Copy]) -> str:
    return f"{listing(c.source.device for c in crossing)} to {listing(c.target.device for c in crossing)}"


def _comparable(copy: Copy) -> bool:
    return _is_plain(copy.source) and _is_plain(copy.target) and copy.source.shape == copy.target.shape


def _is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_dense and not (tensor.is_quantized or tensor.is_meta or tensor.is_nested)


def _differ(source: Tensor, target: Tensor) -> bool:
    arrived = target.detach().cpu()
    sent = source.detach().cpu().to(arrived.dtype)
    if arrived.is_floating_point() and arrived.element_size() == 1:  # float8 has no comparisons.
        sent, arrived = sent.float(), arrived.float()
    return not bool(((sent == arrived) | ((sent != sent) & (arrived != arrived))).all())


def _rewrites_weights(module: nn.Module) -> bool:
    """Whether the module may change what it loads, so that a difference proves nothing about the link."""
    if module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks:
        return True
    code = getattr(type(module)._load_from_state_dict, "__code__", None)
    return code is None or author(code.co_filename) != "torch"


def check_meta(module: nn.Module, saved: Mapping[str, object]) -> Iterator[Finding]:
    """After a load: what is still on meta got no data."""
    lost = [copy for copy in copies(module, saved) if copy.target.is_meta and not copy.source.is_meta]
    if lost:
        yield Finding(
            "DVL027",
            "load_state_dict() did nothing for {count} {tensor|tensors} on the meta device, which holds no data",
            "pass assign=True, or call model.to_empty(device=...) before loading; build the optimizer after either",
            [Offender(key, target.device, source.device) for key, source, target in lost],
            [Event("weights loaded", user_place())],
        )


def check_dropped(
    module: nn.Module, saved: Mapping[str, object], missing: Collection[str], unexpected: Collection[str]
) -> Iterator[Finding]:
    """After a load with `strict=False`: keys that missed only because of a prefix."""
    if not missing or not unexpected:
        return
    nothing = len(set(unexpected)) >= len(saved)
    renames = _by_wrappers(missing, unexpected)
    # A library that tries one prefix after another knows what it is doing.
    if not renames and nothing and called_by_user():
        renames = _by_any_prefix(missing, unexpected)
    if renames:
        outcome = "loaded nothing" if nothing else "skipped {count} {key|keys}"
        finding = _prefix_finding(f"load_state_dict(strict=False) {outcome}", module, saved, renames)
        yield finding if nothing else dataclasses.replace(finding, severity="warning")


def sample_file(loaded: object) -> list[dict[str, Tensor]]:
    """For each state dict in a file, a few keys with their first values, which keeps no weights alive."""
    parts = [loaded, *loaded.values()] if isinstance(loaded, dict) else []
    found = []
    for part in (one for one in parts if isinstance(one, dict)):
        keys = (key for key, value in part.items() if isinstance(key, str) and _is_matrix(value))
        if sample := {key: _first_values(part[key]) for key in itertools.islice(keys, _SAMPLED_KEYS)}:
            found.append(sample)
    return found


def _is_matrix(value: object) -> bool:
    """Such weights start out random, so they tell one model from another."""
    return isinstance(value, Tensor) and _is_plain(value) and value.dim() > 1 and value.dtype in _SAMPLED_DTYPES


def _first_values(tensor: Tensor) -> Tensor:
    return tensor.detach()[(slice(2),) * tensor.dim()].to("cpu", torch.float32, copy=True)


def check_filtered(module: nn.Module, files: list[dict[str, Tensor]]) -> Iterator[Finding]:
    """After a load that only gave the model its own weights: the latest file would have fitted, but for a prefix."""
    own = targets(module)
    if any(key in own for sample in files for key in sample):
        return
    for sample in files:
        renames = _by_wrappers(own, sample)
        # The program may have renamed the keys, and copied the values by hand.
        if len(renames) == len(sample) and not any(_holds(own[new], sample[old]) for old, new in renames.items()):
            finding = _prefix_finding("load_state_dict() was given nothing from the file", module, sample, renames)
            yield dataclasses.replace(finding, offenders=[])
            return


def is_idle(module: nn.Module, saved: Mapping[str, object]) -> bool:
    """Whether every tensor that a load was given is the very one that it is for."""
    return all(
        _is_plain(copy.source) and _is_plain(copy.target) and copy.source.data_ptr() == copy.target.data_ptr()
        for copy in copies(module, saved)
    )


def _holds(weights: Tensor, sample: Tensor) -> bool:
    if not _is_plain(weights):
        return True
    first = _first_values(weights)
    return first.shape != sample.shape or torch.allclose(first, sample, rtol=1e-2, atol=0)


def explain_refusal(module: nn.Module, saved: object, error: BaseException) -> Iterator[Finding]:
    """Why torch refused a load, where the reason is one of ours."""
    if isinstance(saved, nn.Module) and isinstance(error, TypeError):
        yield Finding(
            "DVL006",
            f"load_state_dict() is given a whole {type(saved).__name__} module, not a state dict",
            "pass its .state_dict(). If it came from a file, save model.state_dict() there instead of the model",
            trail=[Event("weights loaded", user_place())],
        )
    elif isinstance(saved, Mapping) and "Missing key(s)" in str(error) and "Unexpected key(s)" in str(error):
        wanted = targets(module)
        renames = _by_wrappers([key for key in wanted if key not in saved], [key for key in saved if key not in wanted])
        if renames:
            yield _prefix_finding("load_state_dict() failed", module, saved, renames)


def _by_wrappers(missing: Collection[str], unexpected: Collection[str]) -> dict[str, str]:
    """The model's key for each saved key that differs from it only by wrappers' prefixes."""
    bare = {without_wrappers(key): key for key in missing}
    return {key: bare[without_wrappers(key)] for key in unexpected if without_wrappers(str(key)) in bare}


def _by_any_prefix(missing: Collection[str], unexpected: Collection[str]) -> dict[str, str]:
    """The same for one other prefix, such as `model.`, if it accounts for all the keys of either side."""
    added, removed = _common_prefix(unexpected, set(missing)), _common_prefix(missing, set(unexpected))
    if added:
        return {added + key: key for key in missing}
    return {key: removed + key for key in unexpected} if removed else {}


def _common_prefix(longer: Collection[str], shorter: set[str]) -> str | None:
    """A prefix with which every key of `shorter` is in `longer`."""
    prefixes = Counter(
        key[: cut + 1]
        for key in longer
        for cut, letter in enumerate(key)
        if letter == "." and key[cut + 1 :] in shorter
    )
    return next((prefix for prefix, count in prefixes.items() if count == len(shorter)), None)


def _prefix_finding(outcome: str, module: nn.Module, saved: Mapping[str, object], renames: dict[str, str]) -> Finding:
    found, wanted = next(iter(renames.items()))
    extra, lacking = _extra_parts(found, wanted), _extra_parts(wanted, found)
    if extra and not lacking:
        difference = f"the saved keys have the prefix `{extra}`, and the model's do not"
    elif lacking and not extra:
        difference = f"the model's keys have the prefix `{lacking}`, and the saved ones do not"
    else:
        difference = f"the saved keys are like `{found}`, and the model's like `{wanted}`"
    if without_wrappers(found) != without_wrappers(wanted):
        advice = "rename the keys, or load into the part of the model that they belong to"
    elif found == without_wrappers(found):
        advice = "load the weights before wrapping the model, or into the model inside the wrapper"
    elif found == extra + wanted:
        advice = f'strip it with {{k.removeprefix("{extra}"): v for k, v in saved.items()}}. Next time, {_UNWRAP}'
    else:
        advice = _UNWRAP
    tensors = targets(module)
    offenders = [
        Offender(key, source.device, tensors[key].device, problem=f"is saved as {name!r}")
        for name, key in renames.items()
        if key in tensors and isinstance(source := saved.get(name), Tensor)
    ]
    return Finding("DVL023", f"{outcome}: {difference}", advice, offenders, [Event("weights loaded", user_place())])


def _extra_parts(key: str, other: str) -> str:
    if key.endswith(f".{other}"):
        return key.removesuffix(other)
    return "".join(f"{part}." for part in (Counter(key.split(".")) - Counter(other.split("."))).elements())
