"""TorchScript. Its operators are checked like any others, but to its interpreter every tensor is on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from devlint.knowledge.script_format import DEVICE_FILE
from devlint.live.origin import How
from devlint.live.patching import Patches
from devlint.simulator.core.machine import thread
from devlint.simulator.core.tags import CPU, GUESS, Tag, tag_of
from devlint.simulator.ops import devices
from devlint.simulator.ops.call import run, settle
from devlint.simulator.ops.moves import copy_to

_MOVES = ("aten::to", "aten::type_as", "aten::cpu", "aten::cuda", "prim::is_cuda", "prim::is_cpu")
_FOUND = "_devlint_moves"


def install(patches: Patches) -> None:
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(kind, "__call__", _call)
    for printable in (torch._C.Graph, torch._C.Node):
        patches.wrap(printable, "__repr__", _print)
    patches.wrap(torch._C.Node, "t", _constant)
    for name in ("save", "save_to_buffer"):
        patches.wrap(torch.jit._script.RecursiveScriptModule, name, _save)
        patches.wrap(torch.jit.ScriptModule, name, _save)
    for name in ("import_ir_module", "import_ir_module_from_buffer"):
        patches.wrap(torch._C, name, _load)


def _print(show: Callable[[Any], str], graph: Any) -> str:
    """Printing a constant runs operators on it, and a number among them would reach the dispatch mode as no tensor."""
    with torch._C._DisableTorchDispatch():
        return show(graph)


def _constant(get: Callable[[Any, str], torch.Tensor], node: Any, name: str) -> torch.Tensor:
    """The same goes for the check of a trace, which compares its constants. A copy of a number is a plain tensor."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        constant = get(node, name)
        return constant if constant.dim() else constant.clone()


def _find_moves(graph: Any) -> tuple[bool, bool]:
    """Whether it moves a tensor or asks where one is, and whether it names the CPU."""
    constants = (node for node in graph.findAllNodes("prim::Constant") if node.hasAttribute("value"))
    names_cpu = any(node.kindOf("value") == "s" and node.s("value") == "cpu" for node in constants)
    return any(map(graph.findAllNodes, _MOVES)), names_cpu or bool(graph.findAllNodes("aten::cpu"))


def _call(call: Callable[..., Any], script: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if _FOUND not in vars(script):
        setattr(script, _FOUND, _find_moves(script.inlined_graph))
    has_unseen_moves, names_cpu = getattr(script, _FOUND)
    source = getattr(script, "_torchdynamo_inline", None)
    if has_unseen_moves and source is not None and not torch._C._is_tracing():
        return source(*args, **kwargs)
    activity = thread.activity
    with torch._C.DisableTorchFunction():
        tags = [tag_of(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    activity.last_device = next((tag.device for tag in tags if tag.on_gpu), CPU)
    before = activity.in_script, activity.lenient
    activity.in_script, activity.lenient = True, has_unseen_moves
    try:
        # A fused kernel would bypass the dispatch mode.
        with torch.jit._fuser.optimized_execution(False):
            result = call(script, *args, **kwargs)
    except RuntimeError:
        # The interpreter replaces an error from Python with one that has lost its words.
        if activity.script_error is None:
            raise
        error, activity.script_error = activity.script_error, None
        raise error from None
    finally:
        activity.in_script, activity.lenient = before
    if has_unseen_moves and names_cpu:
        return tree_map_only(torch.Tensor, _in_doubt, result)
    settle(result)
    return result


def _in_doubt(tensor: torch.Tensor) -> torch.Tensor:
    with torch._C.DisableTorchFunction():
        tag = tag_of(tensor)
    return copy_to(tensor, Tag(tag.device, tag.origin, GUESS)) if tag.on_gpu else tensor


def _save(save: Callable[..., Any], module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    device = next((tensor.device for tensor in (*module.parameters(), *module.buffers()) if tensor.is_cuda), None)
    if device is not None:
        kwargs["_extra_files"] = {**(kwargs.get("_extra_files") or {}), DEVICE_FILE: str(device)}
    return save(module, *args, **kwargs)


def _load(load: Callable[..., Any], unit: Any, source: Any, device: Any, extra_files: Any, *rest: Any) -> Any:
    __tracebackhide__ = True
    if device is None:
        device = _saved_device(load, source, rest)
    if device is None or device.type != "cuda":
        return load(unit, source, device, extra_files, *rest)
    return run(load, (unit, source, CPU, extra_files, *rest), {}, devices.tag_for(device, How.LOADED))


def _saved_device(load: Callable[..., Any], source: Any, rest: tuple[Any, ...]) -> torch.device | None:
    wanted = {DEVICE_FILE: b""}
    load(torch._C.CompilationUnit(), source, CPU, wanted, *rest)
    return torch.device(wanted[DEVICE_FILE].decode()) if wanted[DEVICE_FILE] else None
