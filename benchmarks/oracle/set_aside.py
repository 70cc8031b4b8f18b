"""The calls that the stand-in cannot judge. They are picked by CUDA's side alone, whatever the simulator answers."""

import re

# The reason, and patterns for `subject name` and for the verdict.
RULES = [
    ("It took the stand-in down", "", r"^!crash"),
    (
        "The host checked a value that no kernel had computed",
        "",
        r"fweights cannot be negative|repeats can not be negative|Expected all rows of lengths|position_iter"
        r"|should not contain infs|index -1 is out of bounds|expected a non-empty list|ZeroDivisionError"
        r"|cannot reshape array of size 3|Invalid learning rate|Expected (value argument|parameter \w+) \(Tensor",
    ),
    (
        "The result, or its shape, is such a value",
        r"^(argwhere|nonzero|masked.median) |^index_put_? \S+/mixed|torch.allclose|cs in G",
        r"^[^!]",
    ),
    (
        "The kernel would fault, on an index out of range or a pointer that the host did not check",
        r"^(__getitem__|gather|scatter\S*) \S+/images|^deform_conv2d \S+/[14]-c"
        r"|deform_conv2d\(G|all_gather\(\[torch.empty_like\(C",
        r"^[^!]",
    ),
    ("It needs a kernel from the network", "", "kernels-community"),
    (
        "cuDNN decides the strides",
        r"^\S*(conv|Conv|[bB]atch_?[nN]orm|[iI]nstance_?[nN]orm)\S* \S+/(channels-last|permuted|images)",
        r"^[^!]",
    ),
]


def reason(subject: str, name: str, verdict: str) -> str | None:
    call = f"{subject} {name}"
    return next((why for why, calls, words in RULES if re.search(words, verdict) and re.search(calls, call)), None)
