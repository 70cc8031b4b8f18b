"""What an operator would return or raise, worked out without its operands' values."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from devlint.simulator.core.layers import Step
from devlint.simulator.core.tags import CPU, META, SEQUENCES, storage_of, tensors_in
from devlint.simulator.errors import CannotSimulate
from devlint.simulator.hollow import values
from devlint.simulator.ops import sync_batch_norm
from devlint.simulator.ops.operators import Operator

Proceed = Callable[[Step], Any]

_MOST_PLANS = 20_000
_ABOUT_DTYPES = re.compile(r"type|not implemented for|bool|must be long|floating|integ|complex", re.IGNORECASE)
# Kernels that programs do not call themselves, like those of other libraries, may crash on sizes that do not agree.
_TRUSTS_SIZES = re.compile(r"^_(?!foreach|index_put|embedding_bag|cdist|native_batch_norm)|backward|mkldnn")
_LACKS_META_KERNEL = re.compile(r"meta|fake|get_ctx|data-(in)?dependent", re.IGNORECASE)


class Shape:
    """Of one tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.strides, self.dtype = tuple(tensor.shape), tensor.stride(), tensor.dtype
        self.size = values.extent(self.shape, self.strides, self.dtype)


class Plan(NamedTuple):
    result: Any  # With a Shape for each tensor.
    written: list[Shape]  # The operands that it writes to, as it leaves them.
    shapes: list[Shape]  # Both.


class NoPlan(NamedTuple):
    complaint: str
    is_about_operands: bool  # As opposed to a limit of the meta kernel.


_plans: dict[object, Plan | NoPlan] = {}
_good_dtypes: set[object] = set()


def written_by(operator: Operator, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    given = (args[at] if at < len(args) else kwargs.get(name) for at, name, writes, _ in operator.parameters if writes)
    return [tensor for value in given for tensor in tensors_in(value)]


def plan(operator: Operator, step: Step) -> Plan | NoPlan:
    # A learning rate changes at every step. Only where a number can decide a size does it belong in the key.
    floats_count = operator.allocates and not operator.name.startswith("_foreach")
    given = _signature((step.args, *step.kwargs.items()), floats_count)
    on_gpu = step.tag is not None and step.tag.on_gpu
    key = id(operator), on_gpu, torch.get_default_dtype(), given
    if key not in _plans:
        if len(_plans) > _MOST_PLANS:
            _plans.clear()
        _plans[key] = _run_on_meta(operator, step, on_gpu)
    return _plans[key]


def _signature(value: Any, floats_count: bool) -> object:
    if isinstance(value, Tensor):
        return (value.shape, value.stride(), value.dtype) if is_dense(value) else None
    if isinstance(value, SEQUENCES):
        return tuple([_signature(item, floats_count) for item in value])
    if isinstance(value, torch.Generator | torch.ScriptObject) or (isinstance(value, float) and not floats_count):
        return type(value)
    return type(value), value if isinstance(value, Hashable) else repr(value)


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized


def _run_on_meta(operator: Operator, step: Step, on_gpu: bool) -> Plan | NoPlan:
    def on_meta(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)

    def laid_out(tensor: Tensor) -> Shape:
        # Meta kernels that are written in Python may return an expanded tensor, or a slice.
        return Shape(tensor if "strided" in operator.name else torch.empty_like(tensor))

    if not all(map(is_dense, tensors_in([step.args, *step.kwargs.values()]))):
        return NoPlan("an operand is not dense", False)
    args, kwargs = tree_map_only(Tensor, on_meta, (step.args, step.kwargs))
    kwargs = {name: value for name, value in kwargs.items() if name not in ("generator", "pin_memory")}
    if operator.takes_device:
        kwargs["device"] = META
    try:
        result = _META_KERNELS.get(operator.name, operator.overload)(*args, **kwargs)
    except Exception as error:
        release(error)
        words = str(error)
        is_limit = isinstance(error, NotImplementedError) or _LACKS_META_KERNEL.search(words.partition("\n")[0])
        return NoPlan(words, not is_limit and not _ABOUT_DTYPES.search(words))  # check_dtypes() judges those.
    if not all(map(is_dense, tensors_in(result))):
        return NoPlan("its result is not dense", False)
    if on_gpu and operator.is_contiguous_on_cuda and any(True for _ in tensors_in(result)):
        first = next(tensors_in(result))
        result = tree_map_only(Tensor, lambda tensor: tensor.contiguous() if tensor is first else tensor, result)
    written = written_by(operator, args, kwargs)
    places = {id(tensor): place for place, tensor in enumerate(written)}
    result = tree_map_only(Tensor, lambda t: Operand(places[id(t)]) if id(t) in places else laid_out(t), result)
    after = [Shape(tensor) for tensor in written]
    return Plan(result, after, [*(leaf for leaf in tree_leaves(result) if isinstance(leaf, Shape)), *after])


class Operand(int):
    """In a plan's result: which of the written operands is returned."""


def _grouped_product(left: Tensor, right: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The meta kernel describes the bfloat16 kernel alone. For other dtypes CUDA multiplies group by group."""
    product: Tensor = torch.ops.aten._grouped_mm(left.bfloat16(), right.bfloat16(), *args, **kwargs)
    return product.to(left.dtype)


_META_KERNELS: dict[str, Callable[..., Any]] = {
    "_grouped_mm": _grouped_product,
    **{name: kernel for name, kernel in vars(sync_batch_norm).items() if name.startswith("batch_norm_")},
}


def in_miniature(operator: Operator, step: Step, fill: Callable[[Tensor], Any], most: int = 1) -> Step:
    """The same call, with no size above `most`."""

    def shrink(parameter: Any, value: Any) -> Any:
        if parameter.name in sizes:
            value = tree_map_only(int, lambda size: min(size, 0 if "padding" in parameter.name else most), value)
        return tree_map_only(Tensor, miniature, value)

    def miniature(tensor: Tensor) -> Tensor:
        return torch.full([min(size, most) for size in tensor.shape], fill(tensor), dtype=tensor.dtype, device=CPU)

    parameters = operator.overload._schema.arguments
    sizes = ["group", *re.findall(r"SymInt\S* (\w+)", str(operator.overload._schema))]
    kwargs = {each.name: shrink(each, step.kwargs[each.name]) for each in parameters if each.name in step.kwargs}
    return step._replace(args=tuple(map(shrink, parameters, step.args)), kwargs=kwargs)


def check_dtypes(operator: Operator, step: Step, operands: list[Tensor], proceed: Proceed) -> None:
    """Meta kernels take dtypes that real ones refuse, so the real one is asked, once for each combination."""
    __tracebackhide__ = True
    is_safe = operator.namespace == "aten" and not _TRUSTS_SIZES.search(operator.name)
    if not (is_safe and operands and all(map(is_dense, operands))):
        return
    others = (each if isinstance(each, torch.dtype) else type(each) for each in (*step.args, *step.kwargs.values()))
    key = id(operator), step.tag and step.tag.on_gpu, *others, *((each.dtype, not each.dim()) for each in operands)
    if key in _good_dtypes:
        return
    for most in (1, 3):  # Some kernels insist on 2 or 3 coordinates, or treat one element apart.
        try:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                proceed(in_miniature(operator, step, lambda tensor: 0, most))
        except Exception as error:
            if not isinstance(error, CannotSimulate) and _ABOUT_DTYPES.search(str(error).partition("\n")[0]):
                raise
            release(error)
    if all(tensor.numel() for tensor in operands):  # A kernel may check nothing for an empty one.
        _good_dtypes.add(key)


def release(error: BaseException) -> None:
    """A handled error can be in a cycle with its frames, which would keep the program's tensors on their GPU."""
    error.__traceback__ = None


def check_indices(operator: Operator, args: Any) -> None:
    """Token ids and labels are usually real, even where what they index is not."""
    __tracebackhide__ = True
    name, ignored = operator.kernel_name, None
    if name in ("embedding", "_embedding_bag", "_embedding_bag_forward_only"):
        ranges = [(args[1], 0, len(args[0]))]
    elif name in ("nll_loss_forward", "nll_loss2d_forward"):
        ranges, ignored = [(args[1], 0, args[0].size(min(1, args[0].dim() - 1)))], args[4]
    elif name in ("index_select", "gather", "scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy"):
        ranges = [(args[2], 0, args[0].size(args[1]) if args[0].dim() else 1)]
    elif name in ("index", "index_put", "_index_put_impl") and not any(map(is_mask, args[1])):
        ranges = [(index, -size, size) for index, size in zip(args[1], args[0].shape, strict=False)]
    else:
        return
    for index, low, high in ranges:
        if index is not None and not values.is_made_up(storage_of(index)):
            outside = index[(index < low) | (index >= high)]
            outside = outside if ignored is None else outside[outside != ignored]
            if outside.numel():
                raise IndexError(f"{name}: index {outside[0].item()} is out of range for size {high}")


def is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)
