"""Links between GPUs that deliver zeros."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from devlint.simulator.core.layers import Layer, Step
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import Tag, tag_of


class FaultyLinks(Layer):
    def execute(self, step: Step, proceed: Callable[[Step], Any]) -> Any:
        __tracebackhide__ = True
        result = proceed(step)
        if step.operator is torch.ops.aten.copy_.default:
            source, destination = tag_of(step.args[1]), tag_of(step.args[0])
        elif step.operator is torch.ops.aten._to_copy.default and step.tag:
            source, destination = tag_of(step.args[0]), step.tag
        else:
            return result
        return result.zero_() if _is_faulty(source, destination) else result


def _is_faulty(source: Tag, destination: Tag) -> bool:
    if not (source.on_gpu and destination.on_gpu):
        return False
    machine = machines[-1]
    physical = dict(enumerate(machine.start_driver()))
    return (physical.get(source.device.index), physical.get(destination.device.index)) in machine.options.faulty_links
