"""Run torch's own operator samples on a simulated GPU, with and without values, and compare what comes back.

Every floating operand is made hollow whatever its size, and counts as too large to fill with placeholders.
"""

import collections
import faulthandler
import itertools
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from devlint.simulator import CannotSimulate, Simulation
from devlint.simulator.core.options import Options
from devlint.simulator.hollow import layer, reads, values

SAMPLES_EACH = 3


def on_gpu(tensor):
    return tensor if tensor.is_meta else tensor.detach().cuda()


def hollow(tensor):
    if tensor.is_meta or not (tensor.is_floating_point() and tensor.layout is torch.strided and tensor.numel()):
        return on_gpu(tensor)
    moved = on_gpu(tensor)
    with values.unseen():
        made = values.hollow(tuple(moved.shape), moved.stride(), moved.dtype)
        vars(made.untyped_storage()).update(vars(moved.untyped_storage()))
    return made


def outcome(info, given, place):
    first, args, kwargs = tree_map_only(torch.Tensor, place, given)
    try:
        result = info.op(first, *args, **kwargs)
    except CannotSimulate:
        return "CannotSimulate", ""
    except Exception as error:
        return "error", str(error).partition("\n")[0][:110]
    return [(each.shape, each.dtype, each.device) for each in tree_leaves(result) if torch.is_tensor(each)], ""


def cases(info):
    for sample in itertools.islice(info.sample_inputs("cpu", torch.float32), SAMPLES_EACH):
        yield "valid", (sample.input, sample.args, sample.kwargs)
        if torch.is_tensor(sample.input) and sample.input.is_floating_point():
            yield "other dtype", (sample.input.double(), sample.args, sample.kwargs)
    for wrong in info.error_inputs("cpu") if info.error_inputs_func else ():
        yield "invalid", (wrong.sample_input.input, wrong.sample_input.args, wrong.sample_input.kwargs)


def judged(real, made_up, has_invented_size):
    if real == made_up:
        return "same"
    if "CannotSimulate" in (real, made_up):
        return "CannotSimulate"
    if real == "error":
        return "missed error"
    return "invented size" if has_invented_size else "false error" if made_up == "error" else "other shape"


def main():
    faulthandler.enable()
    warnings.simplefilter("ignore")
    layer._MOST_TO_COMPUTE = 0
    chosen = [
        info
        for info in op_db
        if torch.float32 in info.supported_dtypes("cpu") and info.name in (sys.argv[1:] or [info.name])
    ]
    calls = [(info, *case) for info in chosen for case in cases(info)]
    with Simulation(Options(1)):
        expected = [outcome(info, given, on_gpu) for info, _, given in calls]
    counts, differences, seen = collections.Counter(), {}, []
    with Simulation(Options(1, values=False)):
        for (info, kind, given), (real, words) in zip(calls, expected, strict=True):
            seen.clear()
            reads.listeners[:] = [lambda read: seen.append(read.use)]
            made_up, other_words = outcome(info, given, hollow)
            verdict = judged(real, made_up, "size" in seen)
            counts[kind, verdict] += 1
            if verdict not in ("same", "invented size"):
                differences[verdict, info.name, kind] = other_words or words or f"{real} {made_up}"
    for key, words in sorted(differences.items()):
        print(*key, words, sep=" | ")
    print(f"{len(chosen)} operators:", *(f"\n{kind}: {verdict}: {n}" for (kind, verdict), n in sorted(counts.items())))


if __name__ == "__main__":
    main()
