"""What the dispatch mode needs to know about an operator, worked out once from its schema."""

from __future__ import annotations

import enum
from typing import Any

import torch
from torch._ops import OpOverload

from devlint.simulator.core.tags import META, Tag, tag_of, tensors_in
from devlint.simulator.cuda_kernels import probed, refusals
from devlint.simulator.cuda_kernels.substitutes import SUBSTITUTES
from devlint.simulator.ops import generated_checks
from devlint.simulator.ops.call import Args, Argument, Kwargs
from devlint.simulator.ops.rules import ELEMENTWISE, RULES, STRICT, UNCHECKED, Rule


class Kind(enum.Enum):
    PLAIN = enum.auto()  # Needs a closer look only if its operands' devices differ.
    VIEW = enum.auto()
    LISTS = enum.auto()  # foreach and fused operators.
    SPECIAL = enum.auto()  # Always needs a closer look.
    COMPOSITE = enum.auto()  # Has no kernel of its own. It arrives whole only where autograd is off.
    UNRELATED = enum.auto()  # Neither takes nor makes tensors.


class Operator:
    def __init__(self, overload: OpOverload) -> None:
        schema = overload._schema
        self.overload = overload
        self.namespace, _, self.name = schema.name.partition("::")
        self.overload_name = f"{self.name}.{schema.overload_name}".rstrip(".")
        self.parameters = [
            (position, parameter.name, parameter.is_write, parameter.kwarg_only)
            for position, parameter in enumerate(schema.arguments)
            if "Tensor" in str(parameter.type)
        ]
        self.generator_position = next((i for i, p in enumerate(schema.arguments) if p.name == "generator"), None)
        devices = (i for i, p in enumerate(schema.arguments) if p.name == "device" and "Device" in str(p.type))
        self.device_position = next(devices, None)
        self.takes_device = self.device_position is not None
        self.allocates = any("Tensor" in str(result.type) and result.alias_info is None for result in schema.returns)
        # As the tables name it. That covers its in-place form and all its overloads.
        name = self.kernel_name = schema.name.removeprefix("aten::").removesuffix("_")
        overload_name = self.overload_name if self.namespace == "aten" else name
        listed = self._listed = RULES.get(overload_name) or RULES.get(name)
        self.refusals = refusals.of(name)
        self.substitute = SUBSTITUTES.get(f"{name}.{schema.overload_name or 'default'}") or SUBSTITUTES.get(name)
        self.is_contiguous_on_cuda = name in probed.CONTIGUOUS and not schema.is_mutable
        self.has_host_rule = bool(listed and (listed.host or listed.host_results or listed.cpu_only))
        self.kind = self._classify()

    @property
    def rule(self) -> Rule:
        if self.namespace != "aten":
            return self._listed or UNCHECKED  # Only its author knows.
        return self._listed or (STRICT if self.overload_name in generated_checks.strict_operators() else ELEMENTWISE)

    def has_kernel(self, dispatch_key: str) -> bool:
        name = self.overload.name()
        return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
            name, dispatch_key
        )

    def composite_key(self, args: Args) -> str | None:
        """The kernel that breaks a composite operator up. None if nested operands have a real one."""
        if any(tensor.is_nested for tensor in tensors_in(args)):
            if self.has_kernel("NestedTensorCPU"):
                return None
            if self.has_kernel("CompositeImplicitAutogradNestedTensor"):
                return "CompositeImplicitAutogradNestedTensor"
        # memory/fused.py puts CUDA's choice of kernels there, where inference mode would pass it by.
        return "AutogradCPU" if self.has_kernel("AutogradCPU") else "CompositeImplicitAutograd"

    def arguments(self, args: Args, kwargs: Kwargs) -> list[Argument]:
        found = []
        for position, name, written, keyword_only in self.parameters:
            value: Any = args[position] if position < len(args) else kwargs.get(name)
            for place, tensor in enumerate(tensors_in(value)):
                tag = Tag(META, tag_of(tensor).origin) if tensor.is_meta else tag_of(tensor)
                found.append(Argument(name, tensor, tag, written, keyword_only, None if tensor is value else place))
        return found

    def _classify(self) -> Kind:
        schema = self.overload._schema
        if not self.parameters and not self.allocates:
            return Kind.UNRELATED
        if self.has_kernel("CompositeImplicitAutograd") and not self.has_kernel("CPU"):
            return Kind.COMPOSITE
        if self.name.startswith(("_foreach_", "_fused_")) and "List" in str(schema.arguments[0].type):
            return Kind.LISTS
        places_result = self.takes_device or not self.parameters or self.name in ("lift_fresh", "set_")
        if places_result or self.has_host_rule or self.generator_position is not None:
            return Kind.SPECIAL
        is_view = schema.returns and schema.returns[0].alias_info is not None and len(self.parameters) == 1
        return Kind.VIEW if is_view and self.parameters[0][0] == 0 and not self.parameters[0][2] else Kind.PLAIN


_known: dict[int, Operator] = {}  # By id: hashing an overload is slow, and an Operator keeps its overload alive.


def forget() -> None:
    """For when an operator gains or loses a kernel."""
    _known.clear()


def describe(overload: object) -> Operator | None:
    """None for a higher-order operator, which has no schema."""
    operator = _known.get(id(overload))
    if operator is None and isinstance(overload, OpOverload):
        operator = _known[id(overload)] = Operator(overload)
    return operator
