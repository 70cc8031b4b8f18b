"""The layer that stands for the kernel wherever an operand is hollow, or a result would be large."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from devlint.simulator.core.layers import Layer, Step
from devlint.simulator.core.machine import thread
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import CPU, GUESS, META, storage_of, tag_of, tensors_in
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.hollow import collectives, plans, reads, values
from devlint.simulator.hollow.plans import NoPlan, Operand, Plan, Proceed, Shape
from devlint.simulator.ops.call import argument
from devlint.simulator.ops.operators import Kind, Operator, describe

_FAKE = torch._C._TorchDispatchModeKey.FAKE
_MOST_TO_COMPUTE = 256 << 20  # Bytes of operands, for an operator that has no plan.
_USE_VALUES = "Pass --values to compute them, with a model that fits in RAM."

# Their schemas do not say that they return an operand's own storage.
_ALIASING = frozenset(
    ["_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "wait_tensor", "_wrap_tensor_autograd"]
)
_CHECKS = frozenset(["_assert_async", "_linalg_check_errors"])
_KEEP_TRUTH = frozenset(["any", "all", "_is_all_true", "_is_any_true", "_to_copy", "clone"])
_CHOICES = frozenset(["topk", "sort", "argmax", "argmin", "max", "min", "multinomial"])
_COUNTS = frozenset(["sum", "count_nonzero"])


class Hollow(Layer):
    def execute(self, step: Step, proceed: Proceed) -> Any:
        __tracebackhide__ = True
        operator = describe(step.operator)
        # DTensor works out shapes under a fake mode.
        if (operator and _moves_no_data(operator)) or torch._C._get_dispatch_mode(_FAKE):
            return proceed(step)
        operands = list(tensors_in([step.args, *step.kwargs.values()]))
        if operator is None:
            if any(values.is_hollow(storage_of(tensor)) for tensor in operands):
                raise cannot_simulate(f"{step.operator.name()} on tensors without values", _USE_VALUES)
            return proceed(step)
        if operator.namespace == "c10d":
            return collectives.run_operator(operator, step, proceed)
        device, reads_operands = step.kwargs.get("device"), not _uses_shape_only(operator)
        if device == META or (any(tensor.is_meta for tensor in operands) and (reads_operands or device is None)):
            return proceed(step)
        if any(map(torch.nn.parameter.is_lazy, operands)):  # It has no shape yet.
            return proceed(step)
        storages = [storage_of(tensor) for tensor in operands] if reads_operands else []
        call = _Call(operator, step, proceed, operands)
        call.has_hollow, call.is_made_up = any(map(values.is_hollow, storages)), any(map(values.is_made_up, storages))
        return call.run(has_inputs=bool(storages))


def _moves_no_data(operator: Operator) -> bool:
    if operator.kind is Kind.VIEW or operator.kind is Kind.UNRELATED or operator.name in _ALIASING:
        return True
    return torch.Tag.inplace_view in operator.overload.tags and not operator.name.startswith("resize")


def _uses_shape_only(operator: Operator) -> bool:
    return operator.namespace == "aten" and (operator.name.endswith("_like") or operator.name.startswith("new_"))


class _Call:
    has_hollow = is_made_up = False

    def __init__(self, operator: Operator, step: Step, proceed: Proceed, operands: list[Tensor]) -> None:
        self.operator, self.step, self.proceed, self.operands = operator, step, proceed, operands
        self.written = plans.written_by(operator, step.args, step.kwargs)

    def run(self, has_inputs: bool) -> Any:
        __tracebackhide__ = True
        operator, step = self.operator, self.step
        if not operator.allocates and not self.written:
            return self._read() if self.is_made_up else self.proceed(step)
        if operator.namespace in collectives.FUNCTIONAL:
            is_carried = collectives.is_carried(operator.name, self.operands)
            return self._compute() if is_carried else self._pretend(plans.plan(operator, step))
        if torch.Tag.dynamic_output_shape in operator.overload.tags and self.is_made_up:
            deciders = self._size_deciders()
            if any(values.is_made_up(storage_of(tensor)) for tensor in deciders):
                reads.note("size")
            if deciders and not self.has_hollow:
                return self._compute()
            if operator.overload_name in ("nonzero", "masked_select", "index.Tensor"):
                return self._pretend(self._plan_selection())
        may_grow = operator.name.startswith("resize") or any(not tensor.numel() for tensor in self.written)
        if not (self.is_made_up or operator.allocates or may_grow):
            return self.proceed(step)
        plan = plans.plan(operator, step)
        if self.has_hollow or (self.is_made_up and self._chooses()):
            return self._pretend(plan)
        if isinstance(plan, NoPlan):
            return self._without_plan(plan)
        # What the CPU makes of real inputs is the program's data, which has been in RAM already.
        # So is what an extension allocates there, and will fill through a pointer.
        is_on_host = operator.allocates and not self.is_made_up and not (step.tag and step.tag.on_gpu)
        is_data = is_on_host and (has_inputs or thread.activity.call is None)
        if any(each.size > values.DATA if is_data else values.is_large(each.dtype, each.size) for each in plan.shapes):
            return self._pretend(plan)
        try:
            return self._compute()
        except (RuntimeError, IndexError, ValueError) as error:
            if not self.is_made_up:
                raise
            plans.release(error)
        return self._pretend(plan)  # The placeholders may be what the kernel refused. If not, this raises too.

    def _read(self) -> Any:
        """For an operator that gives Python something other than a tensor."""
        if self.operator.name in _CHECKS:
            return None
        if torch.Tag.data_dependent_output not in self.operator.overload.tags:
            return self.proceed(self.step)
        reads.note_operator(self.operator.name)
        if not self.has_hollow:
            return self.proceed(self.step)
        if self.operator.name == "equal" and self.operands[0].shape != self.operands[1].shape:
            return False
        return self.proceed(plans.in_miniature(self.operator, self.step, values.typical))

    def _compute(self) -> Any:
        __tracebackhide__ = True
        step = self.step
        if self.has_hollow:
            args, kwargs = tree_map_only(Tensor, values.filled, (step.args, step.kwargs))
            step = step._replace(args=args, kwargs=kwargs)
        result = self.proceed(step)
        if not self.is_made_up:
            return result
        for tensor in tensors_in(result) if self.operator.allocates else ():
            if (
                tensor.is_floating_point()
                and tensor.itemsize > 1
                and plans.is_dense(tensor)
                and not tensor._is_zerotensor()
            ):
                tensor.nan_to_num_(1, 1, -math.inf)  # Equal placeholders have no variance to divide by.
        lengths = self.operator.rule.host_results if self.operator.has_host_rule else ()  # Made of the host's own.
        values.mark([each for place, each in enumerate(tensors_in(result)) if place not in lengths] + self.written)
        copies = plans.written_by(self.operator, step.args, step.kwargs)
        originals = {id(copy): tensor for copy, tensor in zip(copies, self.written, strict=True)}
        return tree_map_only(Tensor, lambda tensor: originals.get(id(tensor), tensor), result)

    def _without_plan(self, failure: NoPlan) -> Any:
        __tracebackhide__ = True
        if self.is_made_up and self.operator.namespace != "aten" and not failure.is_about_operands:
            reads.note("size")  # Only the kernel knows, as with nms.
        dense = (tensor.nbytes for tensor in self.operands if plans.is_dense(tensor))
        if not self.has_hollow or sum(dense) <= _MOST_TO_COMPUTE:
            return self._compute()  # Any error is then in the kernel's own words.
        if self.operator.name == "add_" and self.operands[1].is_sparse:  # The update of a sparse embedding.
            return self.written[0]
        if failure.is_about_operands:
            raise RuntimeError(failure.complaint)
        raise cannot_simulate(f"{self.operator.overload.name()} on large tensors without values", _USE_VALUES)

    def _pretend(self, plan: Plan | NoPlan) -> Any:
        __tracebackhide__ = True
        operator, step = self.operator, self.step
        plans.check_dtypes(operator, step, self.operands, self.proceed)
        if isinstance(plan, NoPlan):
            return self._without_plan(plan)
        for refuse in operator.refusals if step.tag and step.tag.on_gpu and step.tag.doubt != GUESS else ():
            refuse(step.args, step.kwargs)
        plans.check_indices(operator, step.args)
        for tensor, after in zip(self.written, plan.written, strict=True):
            self._write(tensor, after)
        return self._build(plan.result)

    def _write(self, tensor: Tensor, after: Shape) -> None:
        storage = tensor.untyped_storage()
        if tensor.shape != after.shape:
            if tensor.storage_offset() * tensor.itemsize + after.size <= storage.nbytes():
                tensor.as_strided_(after.shape, after.strides)
            else:
                tag = tag_of(tensor)
                tensor.set_(self._tensor(after).untyped_storage(), 0, after.shape, after.strides)
                set_tag(tensor, tag)
        elif not values.is_hollow(storage):
            # What is only updated keeps its value, which is as good a placeholder as any. A buffer may hold NaNs.
            is_replaced = self.operator.name.endswith(("copy_", "_copy")) or self.step.kwargs.get("out") is tensor
            if is_replaced and not values.is_large(tensor.dtype, tensor.nbytes):
                tensor.fill_(values.placeholder(tensor.dtype))
            values.mark(tensor)

    def _build(self, planned: Any) -> Any:
        if isinstance(planned, list | tuple):
            return type(planned)([self._build(each) for each in planned])
        if isinstance(planned, Operand):
            return self.written[planned]
        return self._tensor(planned) if isinstance(planned, Shape) else planned

    def _tensor(self, planned: Shape) -> Tensor:
        fill = self._fill(planned.dtype)
        is_choice = planned.dtype is torch.int64 and self._chooses()
        if planned.size > (values.DATA if is_choice else values.SMALL):
            return values.hollow(planned.shape, planned.strides, planned.dtype, fill)
        tensor = torch.empty_strided(planned.shape, planned.strides, dtype=planned.dtype, device=CPU)
        values.mark(tensor)
        return tensor.copy_(self._spread(planned.shape)) if is_choice else tensor.fill_(fill)

    def _fill(self, dtype: torch.dtype) -> int:
        """Tests are answered as the placeholders would answer them, so that nothing is NaN and everything finite."""
        operator = self.operator
        is_test = torch.Tag.pointwise in operator.overload.tags or operator.name in _KEEP_TRUTH
        if dtype is torch.bool and is_test and not self.written:
            return int(self.proceed(plans.in_miniature(operator, self.step, values.typical)).all())
        return 1 if operator.name in _COUNTS else values.placeholder(dtype)

    def _chooses(self) -> bool:
        return self.operator.name in _CHOICES and not self.written and self.operands[0].is_floating_point()

    def _spread(self, shape: tuple[int, ...]) -> Tensor:
        """Indices that take every value in turn. Experts get even loads, and the first token chosen ends no text."""
        scores, names = self.operands[0], [each.name for each in self.operator.overload._schema.arguments]
        dim = argument(self.step.args, self.step.kwargs, names.index("dim"), "dim") if "dim" in names else -1
        is_flat = not scores.dim() or (dim is None and self.operator.name.startswith("arg"))
        dim = -1 if dim is None else dim
        choices = max(1, scores.numel() if is_flat else scores.size(dim))
        turns = (torch.arange(math.prod(shape), device=CPU) + choices // 2) % choices
        if is_flat or len(shape) != scores.dim():
            return turns.view(shape)
        return turns.view(torch.empty(shape, device=META).movedim(dim, -1).shape).movedim(-1, dim)

    def _size_deciders(self) -> list[Tensor]:
        """The operands whose values decide the result's shape."""
        name, args = self.operator.name, self.step.args
        if name == "index":
            return [index for index in args[1] if plans.is_mask(index)]
        is_told = argument(args, self.step.kwargs, 2, "minlength") if name == "bincount" else None
        if is_told or self.step.kwargs.get("output_size") or "ctc" in name or "lstsq" in name:
            return []
        return [args[1] if name == "masked_select" else args[0]]

    def _plan_selection(self) -> Plan | NoPlan:
        """A meta kernel cannot count what a mask selects. A real mask can be counted, and a hollow one is all alike."""

        def count(mask: Tensor) -> int:
            is_hollow = values.is_hollow(storage_of(mask))
            return mask.numel() * bool(values.typical(mask)) if is_hollow else int(mask.count_nonzero())

        name, (first, *others) = self.operator.name, self.step.args
        if name == "nonzero":
            shape = Shape(torch.empty(first.dim(), count(first), dtype=torch.int64, device=META).t())
        elif name == "masked_select":
            repeats = torch.broadcast_shapes(first.shape, others[0].shape).numel() // max(1, others[0].numel())
            shape = Shape(torch.empty(count(others[0]) * repeats, dtype=first.dtype, device=META))
        else:
            indices: list[Tensor | None] = []
            for index in others[0]:
                if not plans.is_mask(index):
                    indices.append(index)
                    continue
                if index.shape != first.shape[len(indices) :][: index.dim()]:
                    words = f"The shape of the mask {list(index.shape)} does not match the shape of the indexed tensor"
                    raise IndexError(f"{words} {list(first.shape)} at index {len(indices)}")
                indices += [torch.empty(count(index), dtype=torch.int64, device=META)] * index.dim()
            return plans.plan(self.operator, self.step._replace(args=(first, indices)))
        return Plan(shape, [], [shape])
