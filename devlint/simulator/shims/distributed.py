"""NCCL process groups. Gloo carries their traffic, while they keep NCCL's name and its rules."""

from __future__ import annotations

import atexit
import functools
import inspect
import itertools
import threading
import time
import weakref
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from devlint.live.patching import Patches
from devlint.simulator.core.tags import CPU, PLAIN_TYPES, tag_of, tensors_in
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.explain.limits import GLOO_LACKS
from devlint.simulator.shims.nccl import calls, logbook, refusals, shared_gpus, transport

# Only Python calls a group's methods. DDP's and the functional collectives' C++ code is checked where it is entered.
_FUNCTIONAL = """
    all_reduce all_reduce_coalesced broadcast all_gather_tensor all_gather_single reduce_scatter_tensor
    reduce_scatter_single all_to_all_single
"""

# The work begun in each group's open batch. NCCL runs a batch as one piece of work, which Gloo cannot.
_batches: dict[Any, list[Any]] = {}
_host_sides: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class _AbsentNccl:
    """ProcessGroupNCCL, for a build without it. Programs fill in its options, and torch tests for its instances."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise cannot_simulate("a ProcessGroupNCCL that is made directly", "Use init_process_group() or new_group().")


def install(patches: Patches) -> None:
    c10d: Any = dist.distributed_c10d
    patches.wrap(c10d, "_new_process_group_helper", _new_group)
    for module in (dist, c10d):
        patches.set(module, "is_nccl_available", lambda: True)
        if not hasattr(module, "ProcessGroupNCCL"):
            patches.set(module, "ProcessGroupNCCL", _AbsentNccl)
    patches.set(c10d, "default_pg_nccl_timeout", c10d.default_pg_nccl_timeout or timedelta(minutes=10))
    patches.wrap(c10d, "split_group", _split_group, also=dist)
    for name in ("_unregister_process_group", "_unregister_all_process_groups"):
        patches.wrap(c10d, name, _forget_group)
    real_types = vars(dist.ProcessGroup)["_device_types"]
    patches.set(dist.ProcessGroup, "_device_types", property(functools.partial(_device_types, real_types.fget)))
    for name in ("name", "_get_backend_name"):
        patches.wrap(dist.ProcessGroup, name, lambda real, group: "nccl" if _has_nccl(group) else real(group))
    patches.wrap(torch._C._distributed_c10d.Backend, "name", _backend_name)
    patches.wrap(dist.ProcessGroup, "_start_coalescing", _start_batch)
    patches.wrap(dist.ProcessGroup, "_end_coalescing", _end_batch)
    patches.wrap(dist.ProcessGroup, "barrier", _barrier)
    for name, kind in calls.KINDS.items():
        patches.wrap(dist.ProcessGroup, name, functools.partial(_collective, kind))
    for name in ("_verify_params_across_processes", "_broadcast_coalesced"):
        patches.wrap(dist, name, _share_model)
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper", _start_reducer)
    patches.on_import("torch.distributed._functional_collectives", functools.partial(_patch_functional, patches))


def _patch_functional(patches: Patches, module: ModuleType) -> None:
    for name in _FUNCTIONAL.split():
        if hasattr(module, name):
            signature = inspect.signature(getattr(module, name))
            patches.wrap(module, name, functools.partial(_functional, module, name, signature))


def _functional(
    module: Any, name: str, signature: inspect.Signature, collective: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    c10d: Any = dist.distributed_c10d
    if torch.compiler.is_compiling() or not any(map(_has_nccl, c10d._world.pg_map)):
        return collective(*args, **kwargs)
    given = signature.bind(*args, **kwargs).arguments
    group = c10d._resolve_process_group(module._resolve_group_name(given["group"], given.get("tag", "")))
    tensors = list(tensors_in(given["self"]))
    _refuse_cpu(group, tensors, f"an NCCL group's {name}() is given a CPU tensor", refusals.MAKE_ON_GPU)
    is_average = str(given.get("reduceOp")).lower() == "avg"
    if is_average and _has_nccl(group) and not all(t.is_floating_point() or t.is_complex() for t in tensors):
        raise cannot_simulate("a functional collective that averages integers, which Gloo lacks")
    if _has_nccl(group) and any(t.is_floating_point() and t.itemsize == 1 for t in tensors):
        raise cannot_simulate("a functional collective on float8 tensors, which Gloo lacks")
    with shared_gpus.claim(group, tensors if _has_nccl(group) else []) as must_wait:
        result = collective(*args, **kwargs)
        for tensor in tensors_in(result) if must_wait else ():
            if isinstance(tensor, module.AsyncCollectiveTensor):
                tensor.trigger_wait()
    return result


def _share_model(share: Callable[..., Any], group: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    message = "DistributedDataParallel sends a parameter or buffer that is on the CPU through an NCCL group"
    _refuse_cpu(group, tensors, message, "move the model to this rank's GPU before wrapping it, and keep it there")
    with torch._C.DisableTorchFunction():
        sent = [tensor for tensor in tensors if tag_of(tensor).on_gpu and _has_nccl(group)]
        refusals.check_dtypes("broadcast", sent)
    with shared_gpus.claim(group, sent):
        return share(group, tensors, *args, **kwargs)


def _start_reducer(start: Callable[..., None], wrapper: Any, parameters: Any, sparse: Any, *args: Any) -> None:
    """DDP's reducer hands NCCL a sparse embedding's gradient as it is."""
    start(wrapper, parameters, sparse, *args)
    reference = weakref.ref(wrapper)

    def refuse_sparse(gradient: torch.Tensor) -> None:
        ddp = reference()
        is_sent = ddp is not None and ddp.require_backward_grad_sync and ddp.require_forward_param_sync
        if is_sent and gradient.is_sparse and not getattr(ddp, "_comm_hooks", None):
            raise refusals.sparse_error("all_reduce")

    for parameter in itertools.compress(parameters, sparse):
        if parameter.is_cuda and _has_nccl(wrapper.process_group):
            parameter.register_hook(torch.utils.hooks.unserializable_hook(refuse_sparse))


def _refuse_cpu(group: Any, tensors: Any, message: str, advice: str) -> None:
    __tracebackhide__ = True
    if _is_gpu_only(group):
        with torch._C.DisableTorchFunction():
            refusals.refuse_cpu(list(tensors_in(tensors)), message, advice)


def _let_gloo_finish() -> None:
    """Gloo's threads need the GIL to drop the tags and modes of their last work.

    Destroying a group waits for those threads while it holds the GIL, and an exiting interpreter aborts them.
    """
    time.sleep(0.2)


def _forget_group(forget: Callable[..., None], *args: Any) -> None:
    _let_gloo_finish()
    forget(*args)


def _new_group(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    atexit.unregister(_let_gloo_finish)
    atexit.register(_let_gloo_finish)
    call = inspect.signature(dist.distributed_c10d._new_process_group_helper).bind(*args, **kwargs)
    backend = call.arguments["backend"]
    if not _means_nccl(backend):
        call.arguments["device_id"] = None
        return create(*call.args, **call.kwargs)
    if not dist.is_gloo_available():
        raise cannot_simulate("NCCL with a torch that was built without Gloo")
    call.arguments.update(backend=dist.Backend("gloo"), backend_options=None, device_id=None)
    group, store = create(*call.args, **call.kwargs)
    world = dist.distributed_c10d._world
    if group in world.pg_map:
        world.pg_map[group] = (backend, store)
        world.pg_backend_config[group] = "cuda:nccl" if _is_gpu_only(group) else "cpu:gloo,cuda:nccl"
    return group, store


def _split_group(split: Callable[..., Any], parent_pg: Any = None, *args: Any, **kwargs: Any) -> Any:
    if _has_nccl(parent_pg):
        raise cannot_simulate("split_group() of an NCCL group", "Use new_group().")
    return split(parent_pg, *args, **kwargs)


def _backend(group: Any) -> str:
    groups: Any = dist.distributed_c10d._world.pg_map
    return str(groups.get(group or dist.group.WORLD, ("",))[0])


def _means_nccl(backend: str) -> bool:
    return "nccl" in backend or backend == "undefined"


def _has_nccl(group: Any) -> bool:
    return _means_nccl(_backend(group))


def _is_gpu_only(group: Any) -> bool:
    return "nccl" in _backend(group) and "cpu:" not in _backend(group)


def _backend_name(real: Callable[[Any], str], backend: Any) -> str:
    groups = filter(_is_gpu_only, dist.distributed_c10d._world.pg_map)
    return "nccl" if any(group._get_backend(CPU) is backend for group in groups) else real(backend)


def _device_types(real: Callable[[Any], list[torch.device]], group: Any) -> list[torch.device]:
    """torch goes by this to choose a device for objects, optimizer state and checkpoints."""
    return [torch.device("cuda")] if _is_gpu_only(group) else real(group)


def _for_this_thread(group: Any) -> Any:
    """A real group's Gloo and NCCL keep separate orders, so that a thread can save a checkpoint during training."""
    if threading.current_thread() is threading.main_thread() or not _has_nccl(group) or _is_gpu_only(group):
        return group
    if group not in _host_sides:
        c10d: Any = torch._C._distributed_c10d
        store = c10d.PrefixStore("devlint/host", dist.distributed_c10d._world.pg_map[group][1])
        place, kind = (store, group.rank(), group.size()), c10d.ProcessGroup.BackendType.GLOO
        side = _host_sides[group] = c10d.ProcessGroup(*place)
        side._register_backend(CPU, kind, c10d.ProcessGroupGloo(*place, group._get_backend(CPU).options._timeout))
        side._set_default_backend(kind)
    return _host_sides[group]


def _barrier(barrier: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    for options in (*args, *kwargs.values()):
        if isinstance(options, dist.BarrierOptions):
            options.device, options.device_ids = CPU, []
    return barrier(_for_this_thread(group), *args, **kwargs)


def _start_batch(start: Callable[..., None], group: Any, device: torch.device) -> None:
    if _has_nccl(group):
        _batches[group] = []
    else:
        start(group, device)


def _end_batch(end: Callable[..., Any], group: Any, device: torch.device) -> Any:
    if group not in _batches:
        return end(group, device)
    batch = transport.Transfer(_batches.pop(group), [])
    batch.wait()
    return batch


def _collective(kind: str, method: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        tensors = list(tensors_in([*args, *kwargs.values()]))
        is_nccl = _is_gpu_only(group) or (_has_nccl(group) and any(tag_of(tensor).on_gpu for tensor in tensors))
        is_plain = not any(tensor.is_meta or _has_own_dispatch(tensor) for tensor in tensors)
        call = calls.read(kind, group, (*args, *kwargs.values())) if is_nccl and is_plain else None
    if call is None:
        _refuse_cpu(group, tensors, f"an NCCL group's {kind}() is given a CPU tensor", refusals.MAKE_ON_GPU)
        try:
            return method(group if is_nccl else _for_this_thread(group), *args, **kwargs)
        except RuntimeError as error:
            if is_nccl and GLOO_LACKS.search(str(error)):
                raise cannot_simulate(f"this use of NCCL's {kind}(), which Gloo lacks") from error
            raise
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        refusals.check_devices(call)
        refusals.check(call)
        logbook.enter(group, call, is_nccl=True)
        # Only two ranks take part in a send, so the others' notes would say nothing.
        claimed = [] if kind in calls.POINT_TO_POINT else call.inputs or call.outputs
        with torch.no_grad(), shared_gpus.claim(group, claimed) as must_wait:
            work = transport.carry(group._get_backend(CPU), call)
            if must_wait:
                work.wait()
    _batches.get(group, []).append(work)
    return work


def _has_own_dispatch(tensor: torch.Tensor) -> bool:
    return type(tensor) not in PLAIN_TYPES and torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
