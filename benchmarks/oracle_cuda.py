"""Compare the simulator, operator by operator, with torch's compiled CUDA device checks. Needs no GPU.

    python benchmarks/oracle_cuda.py [--only REGEX] [--verbose]     # with a CUDA build of torch, on Linux

A CUDA kernel checks its arguments' devices before it touches the driver. So an operator that is called on data-less
"cuda" tensors either gives torch's real device error, or fails later for want of a driver. The first proves that CUDA
rejects the call. The second proves nothing, since a later check may not have been reached.

The calls are the ATen operators that OpInfo's samples run. Each tensor argument in turn is left on the CPU, left on the
CPU as a 0-dim tensor, and put on a second GPU.
"""

import argparse
import collections
import os
import pickle
import re
import signal
import sys
import warnings

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from devlint.simulator import simulate

TARGET = 0.99
DEVICE_ERROR = re.compile(
    r"same device|on device|device type|to be on|should be the same|on cpu|cuda:\d|a CUDA tensor|is on CPU|on GPU",
    re.IGNORECASE,
)
NO_DRIVER = re.compile(r"driver|CUDA error|No CUDA GPUs|libcuda", re.IGNORECASE)


class Recorder(TorchDispatchMode):
    """Keeps one valid call of each ATen operator that has two or more dense tensor arguments."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, torch.Tensor)]
        is_usable = len(tensors) > 1 and all(t.layout is torch.strided and t.numel() for t in tensors)
        if is_usable and operator.namespace == "aten":
            # A sample of 0-dim tensors would meet the exemption for scalars in every case.
            smallest = min(tensor.dim() for tensor in tensors)
            if operator not in self.calls or (smallest > 0 and self.calls[operator][0] == 0):
                call = tree_map_only(torch.Tensor, lambda t: t.detach().clone(), (args, kwargs or {}))
                self.calls[operator] = smallest, call
        return result


def record_calls(only):
    from torch.testing._internal.common_methods_invocations import op_db

    recorder = Recorder()
    for info in op_db:
        dtypes = [dtype for dtype in (torch.float32, torch.int64) if info.supports_dtype(dtype, "cpu")]
        if not dtypes or not re.search(only, info.name):
            continue
        for _, sample in zip(range(6), info.sample_inputs("cpu", dtypes[0]), strict=False):
            for variant in filter(None, [info.op, info.inplace_variant]):
                first = tree_map_only(torch.Tensor, torch.clone, sample.input)
                try:
                    with recorder:
                        variant(first, *sample.args, **sample.kwargs)
                except Exception:  # Some samples do not suit the in-place form.
                    continue
    return {operator: call for operator, (_, call) in recorder.calls.items()}


class DataLess(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        raise NotImplementedError("the call has left torch's compiled code")


def data_less(tensor, device):
    return torch.Tensor._make_wrapper_subclass(DataLess, tensor.shape, dtype=tensor.dtype, device=device)


def cases(call):
    leaves = tree_flatten(call)[0]
    positions = [position for position, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    for number, position in enumerate(positions[:6]):
        for change in ("cpu", "0-dim cpu", "cuda:1"):
            if change != "0-dim cpu" or leaves[position].dim():
                yield number, position, change


def arrange(call, odd_position, change, place):
    leaves, shape = tree_flatten(call)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            if position != odd_position or change == "cuda:1":
                leaves[position] = place(leaf, "cuda:1" if position == odd_position else "cuda:0")
            else:
                leaves[position] = (leaf if change == "cpu" else leaf.flatten()[0]).clone()
    return tree_unflatten(leaves, shape)


def in_fork(function, *args):
    """The tensors have no data, so a kernel that gets as far as reading one takes the process down."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        signal.alarm(20)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            os.write(writer, pickle.dumps(function(*args)))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as answer:
        data = answer.read()
    os.waitpid(child, 0)
    return pickle.loads(data) if data else None


def ask_torch(operator, call, position, change):
    torch.cuda._lazy_init = lambda: None
    args, kwargs = arrange(call, position, change, data_less)
    try:
        with no_dispatch():
            operator(*args, **kwargs)
    except Exception as error:
        words = str(error).partition("\n")[0]
        is_rejected = DEVICE_ERROR.search(words) and not NO_DRIVER.search(words)
        return ("rejects" if is_rejected else "undecided" if NO_DRIVER.search(words) else "other error"), words
    return "accepts", ""


def ask_torch_all(operator, call):
    def ask(chosen):
        return [ask_torch(operator, call, position, change) for _, position, change in chosen]

    every = list(cases(call))
    return in_fork(ask, every) or [(in_fork(ask, [case]) or [("other error", "crash")])[0] for case in every]


def ask_simulator(operator, call, position, change):
    args, kwargs = arrange(call, position, change, lambda tensor, device: tensor.to(device))
    try:
        operator(*args, **kwargs)
    except Exception as error:
        is_ours = any("error[DVL" in note for note in getattr(error, "__notes__", []))
        return ("rejects" if is_ours else "other error"), str(error).partition("\n")[0]
    return "accepts", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression on OpInfo names")
    parser.add_argument("--verbose", action="store_true", help="also list undecided rejections and other wordings")
    options = parser.parse_args()
    if not torch.backends.cuda.is_built() or torch.cuda.is_available():
        sys.exit("this needs a CUDA build of torch, and no visible GPU (set CUDA_VISIBLE_DEVICES to nothing)")
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    calls = record_calls(options.only)
    # An operator that only the CPU has, such as its flash attention, is never called with CUDA tensors.
    calls = {op: call for op, call in calls.items() if not re.search("mkldnn|_for_cpu", op.name())}
    verdicts = {operator: ask_torch_all(operator, call) for operator, call in calls.items()}
    tally, same_words = collections.Counter(), 0
    with simulate(gpus=2):
        for operator, call in calls.items():
            for (number, position, change), (theirs, words) in zip(cases(call), verdicts[operator], strict=True):
                ours, our_words = ask_simulator(operator, call, position, change)
                tally[theirs, ours] += 1
                both_reject = theirs == ours == "rejects"
                same_words += both_reject and words == our_words
                is_wrong = (theirs == "rejects" != ours) or (theirs, ours) == ("accepts", "rejects")
                if is_wrong or (options.verbose and ours == "rejects" and words != our_words):
                    print(f"{operator} tensor {number} on {change}: torch {theirs}, simulator {ours}: {words[:200]}")

    print(f"\ntorch {torch.__version__}: {len(calls)} operators, {tally.total()} cases")
    for (theirs, ours), count in sorted(tally.items()):
        print(f"  torch: {theirs:12} simulator: {ours:12} {count:5}")
    caught, false_errors = tally["rejects", "rejects"], tally["accepts", "rejects"]
    rejected = sum(count for (theirs, _), count in tally.items() if theirs == "rejects")
    print(f"rejects {caught} of the {rejected} calls that torch rejects ({caught / rejected:.1%}), ", end="")
    print(f"{same_words} of them in the same words; {false_errors} false errors")
    return int(caught < TARGET * rejected or false_errors > 0)


if __name__ == "__main__":
    sys.exit(main())
