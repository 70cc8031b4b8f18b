"""Reports for device errors that torch raises by itself, recognised by their words and explained from the traceback."""

from __future__ import annotations

import copy
import multiprocessing
import re
import sys
from collections.abc import Callable
from traceback import format_exception, walk_tb
from types import TracebackType
from typing import Any

import torch
from torch import Tensor, nn

from devlint.knowledge.state_dicts import without_wrappers
from devlint.live import findings, frames, raised
from devlint.live.findings import Finding
from devlint.live.frames import Stop
from devlint.live.origin import How, Origin, capture
from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import tag_of, tensors_in
from devlint.simulator.explain.failure import Failure, attach, record
from devlint.simulator.explain.limits import limit_behind
from devlint.simulator.explain.report import PICKLED_WRAPPER, exposed, was_unpickled, wrapped_at

_OWN = ("devlint.simulator", "devlint.live")
_MODULE = nn.Module.__module__
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_KERNEL_ERRORS = (RuntimeError, IndexError, ValueError)
_QUOTED_REPORT = re.compile(r"^error\[DVL\d{3}\]: .*(?:\n+  .*)+(?:\n+help: .*)?", re.MULTILINE)


def report_for(error: BaseException) -> str | None:
    """The report for a device error, or None if it is another kind of error."""
    if finding := finding_for(error):
        return finding.report if finding.stack else None  # The guard's has none, and is its error's own message.
    # `mp.spawn` hands on a rank's error as text alone.
    quotes = (_QUOTED_REPORT.search(str(link)) for link in raised.chain(error, stated_only=True))
    return next((quoted[0] for quoted in quotes if quoted), None)


def finding_for(error: BaseException) -> Finding | None:
    for link in raised.chain(error, stated_only=True):
        if attached := findings.attached_to(link):
            return attached[0]
        if not _QUOTED_REPORT.search(str(link)) and (recognised := _recognise(link)):
            return recognised
    return None


def annotate(error: BaseException) -> str | None:
    """Make sure that a device error carries its report, and return that."""
    report = report_for(error) if isinstance(error, Exception) else None
    if report is not None:
        _drop_own_frames(error.__traceback__)
    return report


def _drop_own_frames(traceback: TracebackType | None) -> None:
    while traceback is not None:
        following = traceback.tb_next
        while following is not None and following.tb_frame.f_globals.get("__name__", "").startswith(_OWN):
            following = following.tb_next
        traceback.tb_next = following
        traceback = following


def install(patches: Patches) -> None:
    for wrapper in _WRAPPERS:
        patches.wrap(wrapper, "__init__", _note_wrapping)
    patches.wrap(nn.Module, "__setstate__", _note_loading)
    patches.wrap(torch.optim.Optimizer, "state_dict", _note_exposure)
    patches.wrap(torch._utils.ExceptionWrapper, "__init__", _forward_report)
    patches.wrap(torch._utils.ExceptionWrapper, "reraise", _reraise)
    patches.wrap(nn.DataParallel, "forward", _annotating)
    patches.wrap(sys, "excepthook", _print_uncaught)


def _note_wrapping(initialise: Callable[..., None], wrapper: nn.Module, *args: Any, **kwargs: Any) -> None:
    wrapped_at.set(wrapper, capture(How.NAMED))
    initialise(wrapper, *args, **kwargs)


def _note_loading(set_state: Callable[..., None], wrapper: nn.Module, state: Any) -> None:
    if isinstance(wrapper, nn.DataParallel):
        is_copy = next(frames.stack()).frame.f_globals is vars(copy)
        wrapped_at.set(wrapper, capture(How.NAMED if is_copy else How.LOADED))
    set_state(wrapper, state)


def _note_exposure(state_dict: Callable[..., Any], optimizer: torch.optim.Optimizer) -> Any:
    exposed.set(optimizer, None)
    return state_dict(optimizer)


def _forward_report(initialise: Callable[..., None], carrier: Any, *args: Any, **kwargs: Any) -> None:
    """An ExceptionWrapper takes an error out of a DataLoader worker or a replica's thread, as text."""
    error = sys.exc_info()[1]
    report = error and annotate(error)
    if error and _is_the_programs_own(error):
        _drop_own_frames(error.__traceback__)
    initialise(carrier, *args, **kwargs)
    carrier.devlint_finding = error and finding_for(error)
    if report and report not in carrier.exc_msg:
        carrier.exc_msg += f"\n{report}\n"


def _reraise(reraise: Callable[..., None], carrier: Any) -> None:
    __tracebackhide__ = True
    try:
        reraise(carrier)
    except Exception as error:
        if finding := getattr(carrier, "devlint_finding", None):
            findings.attach(error, [finding])
            raised.announce(error)
        raise


def _annotating(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For torch's own device errors that come at every batch, which a training loop may catch."""
    __tracebackhide__ = True
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if finding_for(error):
            raised.announce(error)
        raise


def _print_uncaught(
    hook: Callable[..., None], kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    report = annotate(error)
    limit = None if report else limit_behind(error)
    if limit is None and _is_the_programs_own(error):
        _drop_own_frames(traceback)
    hook(kind, error, traceback)
    if limit is not None and limit is not error:
        print(f"\n{limit}", file=sys.stderr)
    if report and traceback_omits(report, error):
        print(f"\n{report}", file=sys.stderr)


def traceback_omits(report: str, error: BaseException) -> bool:
    """Whether the report is a note that the traceback leaves out, as it does before Python 3.11."""
    is_note = any(f"\n{report}" in getattr(link, "__notes__", ()) for link in raised.chain(error, stated_only=True))
    return is_note and sys.version_info < (3, 11) and report not in "".join(format_exception(error))


def _is_the_programs_own(error: BaseException) -> bool:
    """Whether it only passed through the simulator, as an error about shapes does. A fault of ours keeps its frames."""
    passed = [frame for frame, _ in walk_tb(error.__traceback__)]
    if not passed or not passed[-1].f_globals.get("__name__", "").startswith(_OWN):
        return True
    return isinstance(error, _KERNEL_ERRORS) and "__tracebackhide__" in passed[-1].f_locals


def _recognise(error: BaseException) -> Finding | None:
    stack = frames.stack_of(error)
    if not any(stop.author == "user" for stop in stack):  # It is still on its way up to the user's line.
        stack += frames.stack()
    for words, explain in _KNOWN_ERRORS:
        if error.__traceback__ and re.search(words, str(error)):
            with torch._C.DisableTorchFunction():
                failure = explain(stack)
            if failure is not None:
                attach(error, finding := record(failure, stack))
                return finding
    return None


def _variable(stack: list[Stop], module: str, name: str) -> Any:
    """A local variable of the innermost frame in this module of torch's that has one by this name."""
    scopes = (stop.frame.f_locals for stop in stack if stop.frame.f_globals.get("__name__") == module)
    return next((scope[name] for scope in scopes if name in scope), None)


def _wrapping(wrapper: Any) -> tuple[tuple[str, Origin], ...]:
    origin = wrapped_at.get(wrapper)
    return (("loaded with its wrapper" if was_unpickled(wrapper) else "wrapped", origin),) if origin else ()


def _not_on_first_device(stack: list[Stop]) -> Failure | None:
    wrapper, tensor = (_variable(stack, "torch.nn.parallel.data_parallel", name) for name in ("self", "t"))
    if not isinstance(tensor, Tensor) or wrapper is None:
        return None
    message = f"DataParallel needs its model on {wrapper.src_device_obj}, the first of its device_ids"
    suspects = {"a parameter": tensor}
    origin = tag_of(tensor).origin
    if origin is not None and origin.how is How.LOADED and was_unpickled(wrapper):
        return Failure(message, suspects, "DVL003", PICKLED_WRAPPER)
    advice = "put the model on device_ids[0], or list the model's GPU first in device_ids"
    return Failure(message, suspects, "DVL025", advice, events=_wrapping(wrapper))


def _split_samples(stack: list[Stop]) -> Failure | None:
    """A replica fails on a shape, and its batch is a list with a dict for each sample."""
    wrapper, shares = (_variable(stack, "torch.nn.parallel.data_parallel", name) for name in ("self", "inputs"))
    lists = [value for value in shares[0] if type(value) in (list, tuple)] if shares else []
    if not any(len(each) > 1 and all(isinstance(item, dict) for item in each) for each in lists):
        return None
    message = "a replica failed after DataParallel split each tensor in a list of dicts, and not the list"
    advice = "if the list holds one dict for each sample, stack the samples into tensors, or use DDP"
    return Failure(message, code="DVL025", advice=advice, events=_wrapping(wrapper))


def _wrapper_attribute(stack: list[Stop]) -> Failure | None:
    wrapper, name = (_variable(stack[:1], _MODULE, name) for name in ("self", "name"))
    if name == "module" and isinstance(wrapper, nn.Module):
        message = f"this {type(wrapper).__name__} is in no DataParallel or DDP wrapper, so it has no `module`"
        return Failure(message, code="DVL024", advice="keep a name for the model from before it is wrapped")
    if not isinstance(wrapper, _WRAPPERS) or not hasattr(wrapper.module, name):
        return None
    message = f"`{name}` belongs to the {type(wrapper.module).__name__} inside this {type(wrapper).__name__}"
    return Failure(message, code="DVL024", advice=f"reach it through .module.{name}", events=_wrapping(wrapper))


def _moved_leaf(stack: list[Stop]) -> Failure | None:
    """An optimizer is given it, or it is assigned to a module."""
    given = (_variable(stack[:1], "torch.optim.optimizer", "param"), _variable(stack[:1], _MODULE, "value"))
    tensor = next((each for each in given if isinstance(each, Tensor)), None)
    origin = None if tensor is None else tag_of(tensor).origin
    if tensor is None or origin is None or origin.how is not How.MOVED or "ToCopy" not in type(tensor.grad_fn).__name__:
        return None
    advice = "a move copies a leaf into a tensor that is none: make it with device=..., or move its module instead"
    return Failure("a moved copy of a leaf is used as a parameter", {"the copy": tensor}, "DVL015", advice)


def _meta_tensor(stack: list[Stop]) -> Failure | None:
    candidates = (tensor for stop in stack for value in stop.frame.f_locals.values() for tensor in tensors_in(value))
    tensor = next((tensor for tensor in candidates if tensor.is_meta), None)
    if tensor is None:
        return None
    advice = "a meta tensor has no data: load or compute it first, or use to_empty() and then initialise it"
    return Failure("a meta tensor is used as if it held data", {"the tensor": tensor}, "DVL027", advice)


def _module_as_state_dict(stack: list[Stop]) -> Failure | None:
    given = _variable(stack, _MODULE, "state_dict")
    if not isinstance(given, nn.Module):
        return None
    advice = "pass its .state_dict(), and save that rather than the module"
    return Failure(f"load_state_dict() is given a whole {type(given).__name__}", code="DVL006", advice=advice)


def _key_prefix(stack: list[Stop]) -> Failure | None:
    missing, unexpected = (_variable(stack[:1], _MODULE, f"{n}_keys") for n in ("missing", "unexpected"))
    if not missing or not unexpected or set(map(without_wrappers, missing)) != set(map(without_wrappers, unexpected)):
        return None
    message = f"the state dict has keys such as {unexpected[0]!r}, where the model has {missing[0]!r}"
    advice = "DataParallel, DDP and torch.compile add a prefix: save and load the model inside the wrapper"
    return Failure(message, code="DVL023", advice=advice)


def _absent_in_file(stack: list[Stop]) -> Failure:
    advice = 'load it with map_location="cpu"'
    return Failure("a checkpoint names a GPU that this machine lacks", code="DVL002", advice=advice)


def _no_gpu(stack: list[Stop]) -> Failure:
    advice = "choose the device with torch.cuda.is_available()"
    return Failure("CUDA is used where there is no GPU", code="DVL021", advice=advice)


def _in_fork(stack: list[Stop]) -> Failure:
    first_touch = machines[-1].first_touch if machines else None
    events = (("the parent started CUDA", first_touch),) if first_touch else ()
    is_spawned = multiprocessing.get_start_method(allow_none=True) == "spawn" and torch.utils.data.get_worker_info()
    who = "a worker that Linux would fork" if is_spawned else "a forked process"
    return Failure(f"{who} uses CUDA after its parent has", code="DVL017", events=events)


_KNOWN_ERRORS: list[tuple[str, Callable[[list[Stop]], Failure | None]]] = [
    ("^module must have its parameters and buffers on device", _not_on_first_device),
    ("^'(Distributed)?DataParallel' object has no attribute|has no attribute 'module'$", _wrapper_attribute),
    (
        r"(?s)^Caught \w+ in replica \d+ .*\n(Runtime|Index|Value)Error: [^\n]*\b(size|shapes?|dimension)\b",
        _split_samples,
    ),
    ("^can't optimize a non-leaf Tensor|^cannot assign '.*' as parameter", _moved_leaf),
    ("^Cannot copy out of meta tensor|cannot be called on meta tensors|on device meta|device meta!", _meta_tensor),
    ("^Expected state_dict to be dict-like", _module_as_state_dict),
    (r"^Error\(s\) in loading state_dict", _key_prefix),
    ("^Cannot re-initialize CUDA in forked subprocess", _in_fork),
    ("^Attempting to deserialize object on (a )?CUDA device", _absent_in_file),
    ("^No CUDA GPUs are available", _no_gpu),
]
