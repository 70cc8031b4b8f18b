"""Run OpInfo's own CUDA samples under the simulator. They are valid on CUDA, so any device error is a false one.

    python benchmarks/oracle_opinfo.py [--only REGEX] [--samples N]

Each sample runs forward and, where it can, backward, on cuda:1 while cuda:0 is the current GPU. Its results and
gradients must be on cuda:1. Then OpInfo's error inputs that mix devices must raise.
"""

import argparse
import collections
import itertools
import re
import sys
import warnings

import torch
from torch.utils._pytree import tree_flatten

from devlint.simulator import CannotSimulate, report_for, simulate
from devlint.simulator.core.machine import machines

DEVICE = torch.device("cuda:1")
MIXES_DEVICES = re.compile(r"device|on cpu", re.IGNORECASE)


def tensors_in(value):
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def allowed_devices(info, sample):
    """A sample may ask for another device, and a factory that is not told one makes a CPU tensor."""
    named = [value for value in (*sample.args, sample.kwargs.get("device")) if isinstance(value, str | torch.device)]
    devices = {torch.empty(0, device=name).device for name in named if re.match("cpu|cuda", str(name))}
    given = tensors_in([sample.input, sample.args, sample.kwargs])
    if info.name == "to":
        devices |= {tensor.device for tensor in given}
    return devices or ({DEVICE} if any(tensor.is_cuda for tensor in given) else {torch.device("cpu")})


def run_sample(info, sample, tally):
    """What is wrong, or None."""
    results = tensors_in(info.op(sample.input, *sample.args, **sample.kwargs))
    strays = {result.device for result in results} - allowed_devices(info, sample)
    if strays:
        return f"a result is on {strays.pop()}"
    leaves = [tensor for tensor in tensors_in([sample.input, sample.args]) if tensor.requires_grad]
    outputs = [result for result in results if result.requires_grad and result.layout is torch.strided]
    if leaves and outputs:
        seeds = [torch.ones_like(output) for output in outputs]
        gradients = torch.autograd.grad(outputs, leaves, seeds, allow_unused=True, retain_graph=True)
        tally["with backward"] += 1
        # A plain backward() takes a shorter way through the simulator than autograd.grad() does.
        outputs[0].backward(seeds[0])
        pairs = [*zip(leaves, gradients, strict=True), *((leaf, leaf.grad) for leaf in leaves if leaf.is_leaf)]
        for leaf, gradient in pairs:
            if gradient is not None and gradient.device != leaf.device:
                return f"a gradient is on {gradient.device}"
    return None


def check_samples(info, count, tally):
    requires_grad = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cuda")
    samples = info.sample_inputs(str(DEVICE), torch.float32, requires_grad=requires_grad)
    for sample in itertools.islice(samples, count):
        tally["samples"] += 1
        machines[-1].must_follow_backward = False  # An earlier sample's hooks must not close the shorter way.
        try:
            problem, kind = run_sample(info, sample, tally), "wrong devices"
        except Exception as error:
            problem = f"{type(error).__name__}: {str(error)[:150]}"
            is_limit = isinstance(error, CannotSimulate)
            kind = "cannot simulate" if is_limit else "false errors" if report_for(error) else "other errors"
        if problem:
            tally[kind] += 1
            print(f"{info.full_name}: {kind}: {problem}")


def check_error_inputs(info, tally):
    for case in info.error_inputs("cuda:0") if info.error_inputs_func else []:
        sample = case.sample_input
        devices = {tensor.device for tensor in tensors_in([sample.input, sample.args, sample.kwargs])}
        if len(devices) > 1 and MIXES_DEVICES.search(case.error_regex):
            tally["mixed error inputs"] += 1
            try:
                info.op(sample.input, *sample.args, **sample.kwargs)
                print(f"{info.full_name}: accepted, but should fail with: {case.error_regex}")
            except case.error_type as error:
                tally["raised"] += 1
                tally["in torch's words"] += bool(re.search(case.error_regex, str(error)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression on OpInfo names")
    parser.add_argument("--samples", type=int, default=4, help="how many for each operator")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # Imported first, or torch's test tools would ask the simulated GPU about cuDNN and MAGMA.
    from torch.testing._internal.common_methods_invocations import op_db

    tally = collections.Counter()
    with simulate(gpus=2):
        for info in op_db:
            is_common = all(info.supports_dtype(torch.float32, device) for device in ("cpu", "cuda"))
            if is_common and re.search(options.only, info.name):
                tally["operators"] += 1
                check_samples(info, options.samples, tally)
                check_error_inputs(info, tally)

    faults = ["false errors", "wrong devices", "other errors"]
    print(f"\ntorch {torch.__version__}")
    for name in [
        "operators",
        "samples",
        "with backward",
        *faults,
        "cannot simulate",
        "mixed error inputs",
        "raised",
        "in torch's words",
    ]:
        print(f"  {name:20} {tally[name]:5}")
    return int(any(tally[name] for name in faults) or tally["raised"] < tally["mixed error inputs"])


if __name__ == "__main__":
    sys.exit(main())
