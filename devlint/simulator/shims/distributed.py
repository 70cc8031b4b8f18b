"""NCCL process groups. Gloo carries their traffic, while they keep NCCL's name and its refusal of CPU tensors."""

from __future__ import annotations

import atexit
import functools
import inspect
import re
import time
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from devlint.live.patching import Patches
from devlint.simulator.core.machine import thread
from devlint.simulator.core.tags import CPU, gpu, tag_of, tensors_in
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.explain.failure import Failure, fail

# Only Python calls these methods. The C++ code of DDP and of the functional collectives is checked where it is entered.
_COLLECTIVES = """
    allreduce allreduce_coalesced broadcast reduce allgather _allgather_base allgather_coalesced all_gather_single
    allgather_into_tensor_coalesced gather scatter reduce_scatter _reduce_scatter_base reduce_scatter_single
    reduce_scatter_tensor_coalesced alltoall alltoall_base all_to_all_single send recv recv_anysource
"""
_FUNCTIONAL = "all_reduce all_reduce_coalesced broadcast all_gather_tensor reduce_scatter_tensor all_to_all_single"
_MAKE_ON_GPU = "make it on this rank's GPU, or use a group that has Gloo as well"

# The work begun in each group's open batch. NCCL runs a batch as one piece of work, which Gloo cannot.
_batches: dict[Any, list[Any]] = {}


def install(patches: Patches) -> None:
    if not dist.is_available():
        return
    c10d: Any = dist.distributed_c10d
    patches.wrap(c10d, "_new_process_group_helper", _new_group)
    for module in (dist, c10d):
        patches.set(module, "is_nccl_available", lambda: True)
    patches.set(c10d, "default_pg_nccl_timeout", c10d.default_pg_nccl_timeout or timedelta(minutes=10))
    patches.wrap(c10d, "_get_object_coll_device", _device_for_objects)
    patches.wrap(
        c10d, "_get_pg_default_device", lambda *args, **kwargs: torch.device(_device_for_objects(*args, **kwargs))
    )
    for name in ("_unregister_process_group", "_unregister_all_process_groups"):
        patches.wrap(c10d, name, _forget_group)
    patches.wrap(dist.ProcessGroup, "_start_coalescing", _start_batch)
    patches.wrap(dist.ProcessGroup, "_end_coalescing", _end_batch)
    patches.wrap(dist.ProcessGroup, "barrier", _barrier)
    for name in _COLLECTIVES.split():
        patches.wrap(dist.ProcessGroup, name, functools.partial(_collective, name))
    for name in ("_verify_params_across_processes", "_broadcast_coalesced"):
        patches.wrap(dist, name, _share_model)
    patches.on_import("torch.distributed._functional_collectives", functools.partial(_patch_functional, patches))


def _patch_functional(patches: Patches, module: ModuleType) -> None:
    for name in _FUNCTIONAL.split():
        patches.wrap(module, name, functools.partial(_functional, name))


def _functional(name: str, collective: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not torch.compiler.is_compiling():
        for group in (one for one in (*args, *kwargs.values()) if isinstance(one, dist.ProcessGroup)):
            _refuse_cpu(group, args[:1], f"an NCCL group's {name}() is given a CPU tensor", _MAKE_ON_GPU)
    return collective(*args, **kwargs)


def _share_model(share: Callable[..., Any], group: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    message = "DistributedDataParallel sends a parameter or buffer that is on the CPU through an NCCL group"
    _refuse_cpu(group, tensors, message, "move the model to this rank's GPU before wrapping it, and keep it there")
    return share(group, tensors, *args, **kwargs)


def _refuse_cpu(group: Any, tensors: Any, message: str, advice: str) -> None:
    __tracebackhide__ = True
    if not _is_gpu_only(group):
        return
    with torch._C.DisableTorchFunction():
        stray = next((t for t in tensors_in(tensors) if not tag_of(t).on_gpu and not tag_of(t).doubt), None)
    if stray is not None:
        error = RuntimeError("No backend type associated with device type cpu")
        fail(error, Failure(message, {"the tensor": stray}, "DVL018", f"NCCL takes only GPU tensors: {advice}"))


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
    call = inspect.signature(create).bind(*args, **kwargs)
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
    return group, store


def _backend(group: Any) -> str:
    groups: Any = dist.distributed_c10d._world.pg_map
    return str(groups.get(group or dist.group.WORLD, ("",))[0])


def _means_nccl(backend: str) -> bool:
    return "nccl" in backend or backend == "undefined"


def _is_gpu_only(group: Any) -> bool:
    return "nccl" in _backend(group) and "cpu:" not in _backend(group)


def _device_for_objects(choose: Callable[..., Any], group: Any = None) -> Any:
    return str(gpu(thread.activity.current_gpu)) if _is_gpu_only(group) else choose(group)


def _barrier(barrier: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    for options in (*args, *kwargs.values()):
        if isinstance(options, dist.BarrierOptions):
            options.device, options.device_ids = CPU, []
    return barrier(group, *args, **kwargs)


def _start_batch(start: Callable[..., None], group: Any, device: torch.device) -> None:
    if _means_nccl(_backend(group)):
        _batches[group] = []
    else:
        start(group, device)


def _end_batch(end: Callable[..., Any], group: Any, device: torch.device) -> Any:
    if group not in _batches:
        return end(group, device)
    for work in _batches.pop(group):
        work.wait()
    return _finished([])


def _collective(name: str, collective: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    _refuse_cpu(group, args, f"an NCCL group's {name}() is given a CPU tensor", _MAKE_ON_GPU)
    if not _means_nccl(_backend(group)):
        return collective(group, *args, **kwargs)
    options = next((value for value in (*args, *kwargs.values()) if hasattr(value, "reduceOp")), None)
    is_average = options is not None and options.reduceOp == dist.ReduceOp.AVG
    if options is not None and is_average:
        options.reduceOp = dist.ReduceOp.SUM  # Gloo cannot average integers, and at one time nothing at all.
    try:
        work = collective(group, *args, **kwargs)
    except RuntimeError as refusal:
        if re.search("does not support|Cannot use ReduceOp|no support for", str(refusal)):
            raise cannot_simulate(f"this use of NCCL's {name}(), which Gloo lacks") from refusal
        raise
    if is_average:
        return _divided(work, list(tensors_in(args[0])), group.size())
    _batches.get(group, []).append(work)
    return work


def _divided(work: Any, totals: list[torch.Tensor], count: int) -> Any:
    work.wait()
    for total in totals:
        total.data.div_(count, rounding_mode=None if total.is_floating_point() else "trunc")
    return _finished(totals)  # Waiting on Gloo's own work a second time would write the sums again.


def _finished(results: list[torch.Tensor]) -> Any:
    done: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
    done.set_result(results)
    return torch._C._distributed_c10d._create_work_from_future(done)  # type: ignore[attr-defined]
