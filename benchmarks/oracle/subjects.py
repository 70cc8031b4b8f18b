"""What the sweep calls: OpInfo's operators, torch.nn's modules and torchvision's operators."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

SAMPLES_READ = 24  # Of each subject. `variants.chosen` picks among them.


class Sample(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


Samples = Callable[[torch.dtype], Iterator[Sample]]


def operators() -> dict[str, Samples]:
    from torch.testing._internal.common_methods_invocations import op_db

    def samples(info, function, dtype):
        for sample in itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), SAMPLES_READ):
            yield Sample(function, (sample.input, *sample.args), sample.kwargs)

    def on_a_copy(function, first, *args, **kwargs):  # Autograd refuses to change a leaf.
        return function(first.clone(), *args, **kwargs)

    found = {}
    for info in op_db:
        if info.name.startswith("jiterator"):  # CUDA C++ in a string.
            continue
        found[info.full_name] = functools.partial(samples, info, info.op)
        if info.inplace_variant:
            in_place = functools.partial(on_a_copy, info.inplace_variant)
            found[f"{info.full_name}_"] = functools.partial(samples, info, in_place)
    return found


def modules() -> dict[str, Samples]:
    from torch.testing._internal.common_modules import module_db

    def samples(info, dtype):
        for sample in info.module_inputs_func(info, "cpu", dtype, False, True)[:SAMPLES_READ]:
            made, given = sample.constructor_input, sample.forward_input
            module = info.module_cls(*made.args, **made.kwargs).to(dtype)
            yield Sample(torch.nn.Module.__call__, (module, *given.args), given.kwargs)

    return {info.name: functools.partial(samples, info) for info in module_db if not info.is_lazy}


def vision() -> dict[str, Samples]:
    from torchvision import ops

    # In deterministic mode this would compile a Python version of itself for the GPU.
    sys.modules["torchvision.ops.roi_align"].is_compile_supported = lambda device_type: False

    images, boxes = torch.rand(2, 4, 6, 6), torch.tensor([[0.0, 0, 3, 3], [1, 1, 5, 4], [2, 0, 4, 5]])
    regions, scores = torch.nn.functional.pad(boxes, (1, 0)), torch.rand(3)
    offsets, mask, weight = torch.rand(2, 8, 5, 5), torch.rand(2, 4, 5, 5), torch.rand(3, 4, 2, 2)
    overlaps = "box_iou generalized_box_iou distance_box_iou complete_box_iou generalized_box_iou_loss"
    arguments = {
        "nms": (boxes, scores, 0.5),
        "batched_nms": (boxes, scores, torch.tensor([0, 1, 1]), 0.5),
        "deform_conv2d": (images, offsets, weight, scores, 1, 0, 1, mask),
        "sigmoid_focal_loss": (images, images),
        "clip_boxes_to_image": (boxes, (4, 4)),
        "box_convert": (boxes, "xyxy", "cxcywh"),
        "drop_block2d": (images, 0.5, 3),
        "stochastic_depth": (images, 0.5, "row"),
        **dict.fromkeys(["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"], (images, regions, 2)),
        **dict.fromkeys(overlaps.split(), (boxes, boxes)),
    }

    def samples(name, dtype):
        args = [a.to(dtype) if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments[name]]
        yield Sample(getattr(ops, name), tuple(args), {})

    return {name: functools.partial(samples, name) for name in arguments}


SUITES = {"operators": operators, "modules": modules, "vision": vision}
