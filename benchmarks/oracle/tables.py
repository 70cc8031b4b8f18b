"""Writes the simulator's table of CUDA's kernels, by watching each operator that the sweep's calls come down to.

An operator gets an entry only if every sight of it agrees.
"""

import collections
import json
import os
import re
import statistics
import subprocess
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.oracle import subjects, verdicts
from devlint.simulator import cuda_kernels
from devlint.simulator.cuda_kernels.dtypes import SPELLINGS, name_of, working_dtype

WATCHED = ("/plain", "/backward", "/channels-last", "/permuted", "/images")
ABOUT_DTYPE = re.compile(
    r"not implemented for '{}'|{}Tensor is not|floating type, got {}|not support complex|fp16 and bf16|Type: {}"
)
CUDNN_DECIDES = re.compile("convolution|batch_norm")  # The stand-in has no cuDNN, whose results have other strides.


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sights = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        dtype, tensors = working_dtype(args, kwargs), [t for t in tree_leaves(args) if torch.is_tensor(t)]
        if dtype is None or operator.is_view or not all(t.is_cuda for t in tensors) or kwargs.get("device"):
            return operator(*args, **kwargs)
        on_cpu = attempt(operator, *tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs)))
        torch.cuda.set_sync_debug_mode("error")
        on_cuda = attempt(operator, args, kwargs)
        torch.cuda.set_sync_debug_mode("default")
        if waits := isinstance(on_cuda, Exception) and "called a synchronizing" in str(on_cuda):
            on_cuda = attempt(operator, args, kwargs)
        cpu_lacks = isinstance(on_cpu, Exception) and re.search("not (implemented for|support)", str(on_cpu))
        sight = {"dtype": name_of(dtype), "cpu": not isinstance(on_cpu, Exception), "cpu lacks": bool(cpu_lacks)}
        self.sights.append((operator._schema.name.removeprefix("aten::").removesuffix("_"), sight))
        if isinstance(on_cuda, Exception):
            sight["lacks"] = refusal_of(dtype, on_cuda)
            sight |= {"waits": True} if waits else {}
            sight["alike"] = type(on_cuda) is type(on_cpu)
            raise on_cuda
        sight |= {"has": True, "waits": waits}
        ours, theirs = (next(iter(tree_leaves(result)), None) for result in (on_cuda, on_cpu))
        if all(torch.is_tensor(t) and t.layout is torch.strided for t in (ours, theirs)) and ours.numel() > 1:
            sight["contiguous"] = ours.is_contiguous(), theirs.is_contiguous()
        return on_cuda


def refusal_of(dtype, error):
    """The error's type and words, if it is about the dtype. `{}` stands for that."""
    words = re.sub(r"^(.*\.cu:\d+,|.*bug to PyTorch\.|) *", "", str(error).partition("\n")[0])
    words = re.sub(rf"\b{SPELLINGS.get(dtype)}(?=\b|Tensor)", "{}", words)
    if ABOUT_DTYPE.search(words) and type(error).__module__ == "builtins":
        return f"{type(error).__name__}: {words}"
    return None


def attempt(operator, args, kwargs):
    try:
        return operator(*args, **kwargs)
    except Exception as error:
        return error


def watch(name, trial):
    with Watcher() as watcher:
        if name.endswith(WATCHED):
            attempt(trial, (), {})
    return json.dumps(watcher.sights)


def tables(sights):
    lacks, only_cuda, contiguous, waits = {}, {}, [], []
    for operator, seen in sorted(sights.items()):
        has = {sight["dtype"] for sight in seen if sight.get("has")}
        missing = collections.defaultdict(list)
        for sight in seen:
            # Where the CPU refuses alike its own error will do, except in half precision, which would be widened.
            is_needed = not sight.get("alike") or "float16" in sight["dtype"]
            if sight.get("lacks") and sight["dtype"] not in has and is_needed:
                missing[sight["dtype"]].append(sight["lacks"])
        for dtype, refusals in sorted(missing.items()):
            if len({refusal.partition(":")[0] for refusal in refusals}) > 1:
                continue
            row, words = lacks.setdefault(operator, {}), statistics.mode(refusals)
            row[words] = f"{row.get(words, '')} {dtype}".strip()
        if extra := {s["dtype"] for s in seen if s.get("has") and s["cpu lacks"]} - {"float16", "bfloat16"}:
            only_cuda[operator] = " ".join(sorted(extra))
        layouts = {tuple(sight["contiguous"]) for sight in seen if "contiguous" in sight}
        if layouts - {(True, True)} == {(True, False)} and not CUDNN_DECIDES.search(operator):
            contiguous.append(operator)
        if {sight["waits"] for sight in seen if "waits" in sight} == {True}:
            waits.append(operator)
    return {
        "RELEASE": ("The release of torch that was watched.", torch.__version__.partition("+")[0]),
        "LACKS": ("Each refusal, with the dtypes that get it.", lacks),
        "ONLY_CUDA_HAS": (
            "The dtypes that CUDA has a kernel for, and the CPU has not, half precision aside.",
            only_cuda,
        ),
        "CONTIGUOUS": ("The first result is contiguous on CUDA, where the CPU's follows its input.", contiguous),
        "WAITS": ("These make the host wait for the GPU.", waits),
    }


def write(prepare) -> None:
    sights = collections.defaultdict(list)
    for suite in subjects.SUITES:
        for calls in verdicts.collect(verdicts.subjects_of(suite), prepare, watch).values():
            for seen in calls.values():
                for operator, sight in json.loads(seen) if seen != verdicts.CRASH else ():
                    sights[operator].append(sight)
    text = '"""What CUDA\'s kernels do. Generated by `python -m benchmarks.oracle tables`: do not edit."""\n'
    text += "# ruff: noqa: E501\n"
    text += "".join(f"\n# {about}\n{name} = {value!r}\n" for name, (about, value) in tables(sights).items())
    path = Path(cuda_kernels.__file__).with_name("probed.py")
    path.write_text(text)
    subprocess.run(["ruff", "format", path], check=True, env=os.environ | {"LD_PRELOAD": ""})
