"""What is saved, how it is loaded, and whether the two fit."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static.checks.placement import device_text, gpu_alternatives, on_accelerator, tensors_in, why
from devlint.static.checks.run import Run
from devlint.static.checks.witness import is_witnessed
from devlint.static.diagnostic import Diagnostic, FixHint, FixKind
from devlint.static.interpreter.conditions import FLAG
from devlint.static.interpreter.values import alternatives
from devlint.static.trace.events import (
    EarlierFile,
    KeysRenamed,
    Loaded,
    Pickled,
    Saved,
    StateAdopted,
    StateKept,
    WeightsLoaded,
    Written,
)
from devlint.static.trace.evidence import symbol_kind
from devlint.static.trace.values import Marker, StateDict, Tensor


def check(run: Run) -> Iterator[Diagnostic | None]:
    yield from (_load(run, event) for event in run.events(Loaded) if event.point.site.path == run.path)
    yield from (_wrapper_saved(run, event) for event in run.events(Saved))
    yield from (_adopted(run, event) for event in run.events(StateAdopted))
    yield from (_pickled(run, event) for event in run.events(Pickled))
    settled = {event.state for event in run.events(KeysRenamed)}
    for event in run.events(WeightsLoaded):
        found = None
        if not settled.isdisjoint(event.compared):
            continue
        if event.state is not None or event.into_meta is not None:
            found = _whole_module(run, event) or _prefixes(run, event) or _into_meta(run, event)
        elif event.source is not None:
            found = _resumed(run, event, event.source)
        if found is not None:
            settled.update(event.compared)
            yield found


def _adopted(run: Run, event: StateAdopted) -> Diagnostic | None:
    point, is_loaded = event.point, event.taken.origin.how == "loaded"
    if run.superseded(point) or not run.happens(run.reach(point)):
        return None
    for kept in run.events(StateKept):
        if event.name not in (kept.name, (kept.name[0], None)):
            continue
        related = [(kept.site, "until then it is on the device that this gives")]
        message = f"{event.text} stays wherever the checkpoint was read to, which is usually the CPU"
        if is_loaded:
            device = kept.tensor.device
            if not is_witnessed(point, device) or not run.happens(on_accelerator(run, point, device)):
                continue
            related = [why(event.taken), why(kept.tensor), *related]
            message = f"{event.text} is restored to cpu, but its parameter is on {device_text(device)}"
        return run.report(
            "DVL035",
            message,
            point,
            "stored without a move",
            related,
            "move it to the device of what it replaces, or copy into that with `copy_`",
            cause=point.site if is_loaded else point.entry.function,  # One warning for each method.
            severity="error" if is_loaded else "warning",
        )
    return None


def _pickled(run: Run, event: Pickled) -> Diagnostic | None:
    for when, tensor in gpu_alternatives(run, event.point, event.tensor):
        if (
            is_witnessed(event.point, tensor.device)
            and symbol_kind(tensor.device) in ("", "chosen")
            and run.happens(when)
        ):
            return run.report(
                "DVL036",
                f"`{event.function}` stores a tensor that is on {device_text(tensor.device)}",
                event.point,
                "the file loads only where that GPU exists",
                [why(tensor)],
                "store `.cpu()` copies, or use `torch.save`, whose files can be loaded with a `map_location`",
                cause=event.point.site,
            )
    return None


def _load(run: Run, event: Loaded) -> Diagnostic | None:
    remedy = 'pass `map_location="cpu"`; `load_state_dict` then copies to wherever the model is'
    if event.onto_first_gpu:
        message = "every rank loads this checkpoint onto cuda:0"
        return run.report("DVL022", message, event.point, "fills GPU 0 with one copy for each process", [], remedy)
    if event.mapped:
        return None
    message = f"`{event.function}` without `map_location` restores tensors to the GPU they were saved from"
    label = "fails where that GPU is missing, and takes its memory where it is not"
    fix = FixHint(FixKind.ADD_MAP_LOCATION, event.point.site)
    return run.report("DVL002", message, event.point, label, [], remedy, fix=fix)


def _wrapper_saved(run: Run, event: Saved) -> Diagnostic | None:
    for _, wrapper in run.markers(event.point, event.wrapper):
        needs = "these GPUs" if wrapper.what == "DataParallel" else "a process group"
        return run.report(
            "DVL003",
            f"a {wrapper.what} wrapper is saved whole, so the file works only with {needs}",
            event.point,
            "pickles the wrapper and its device ids",
            [(wrapper.site, "wrapped here")],
            "save `model.module.state_dict()`",
            cause=event.point.site,
        )
    return None


def _whole_module(run: Run, event: WeightsLoaded) -> Diagnostic | None:
    reach = run.reach(event.point)
    firm = run.never(reach, event.state, lambda one: not isinstance(one, Marker))
    for when, module in run.markers(event.point, event.state):
        if run.happens(reach, when, firm):
            message = "`load_state_dict` is given a whole module, not a state dict"
            related = [(module.site, "this is the module itself")]
            remedy = "pass the module's `.state_dict()`; if it comes from a file, better save only that"
            return run.report(
                "DVL006", message, event.point, "expects a dict of tensors", related, remedy, cause=event.point.site
            )
    return None


def _prefixes(run: Run, event: WeightsLoaded) -> Diagnostic | None:
    reach = run.reach(event.point)
    for when, state in alternatives(event.state):
        if not isinstance(state, StateDict) or state.prefix is None:
            continue
        saved = state.prefix
        fits = run.where(event.prefix, lambda one, saved=saved: not isinstance(one, Marker) or one.what == saved)  # type: ignore[misc]
        firm = run.logic.negate(run.logic.for_some(run.all_of(reach, when, fits), FLAG))
        firm = run.logic.both(firm, run.never(reach, event.state, lambda one: not isinstance(one, StateDict)))
        for also, expected in run.markers(event.point, event.prefix):
            if expected.what != saved and run.happens(reach, when, also, firm):
                have, want = (f"the prefix `{text}`" if text else "no prefix" for text in (saved, expected.what))
                label = "no key matches, so the model keeps its weights" if event.compared else "no key matches"
                return run.report(
                    "DVL023",
                    f"the keys were saved with {have}, but this model's have {want}",
                    event.point,
                    "`strict=False` hides it: nothing is loaded" if event.lenient else label,
                    [
                        (state.site, f"these keys have {have}"),
                        (expected.site if expected.what else None, "wrapped here"),
                    ],
                    "save and load the unwrapped model: `model.module`, or `model._orig_mod` after `torch.compile`",
                    cause=event.point.site,
                )
    return None


def _resumed(run: Run, event: WeightsLoaded, source: EarlierFile) -> Diagnostic | None:
    """A program that loads before it saves reads what its last run wrote. Every save that can be it must misfit."""
    saves = [one for one in run.events(Written) if source.key in one.contents]
    same_file = [one for one in saves if one.file == source.file]
    # Where the paths differ, as `--resume` and a numbered file do, the keys show that it is the program's own format.
    read = source.keys_read
    same_format = [one for one in saves if len(read) > 1 and read <= one.contents.keys()]
    loads = [event._replace(state=one.contents[source.key]) for one in same_file or same_format]
    found = [_whole_module(run, load) or _prefixes(run, load) for load in loads]
    return found[0] if found and all(found) else None


def _into_meta(run: Run, event: WeightsLoaded) -> Diagnostic | None:
    reach = run.reach(event.point)
    firm = run.never(reach, event.into_meta, lambda one: not isinstance(one, Tensor) or one.device.kind != "meta", FLAG)
    for when, tensor in tensors_in(event.into_meta):
        if tensor.device.kind == "meta" and run.happens(reach, when, firm):
            message = "the parameters are on meta, so this load copies nothing"
            related = [(tensor.origin.site, "built on meta, with no storage")]
            remedy = "pass `assign=True`, or call `to_empty(device=...)` first"
            return run.report("DVL027", message, event.point, "reports that all keys matched", related, remedy)
    return None
