"""The values that a failing expression names, found by reading its source and without running any of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from devlint.knowledge.torch_api.operations import FACTORIES, LEGACY_TYPES, SIZED_FACTORIES
from devlint.live.frames import Stop, node_at
from devlint.runtime import objects

# What comes before one of these is not an operand: only a fact about it is used, or a copy on another device.
_NOT_ITS_DATA = frozenset(
    {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "item", "tolist", "to", "cuda", "cpu", "type_as"}
)
_FACTORIES = (*SIZED_FACTORIES, *FACTORIES, *LEGACY_TYPES, "tensor", "Tensor", "from_numpy")


class Met(NamedTuple):
    """A tensor that was at hand where the error came."""

    name: str
    tensor: Tensor
    owner: nn.Module | None = None  # The module whose attribute it is.
    is_input: bool = False


def makes_tensor_by_default(stop: Stop) -> bool:
    """Whether the expression calls one of torch's factories, and gives it no device."""
    node = node_at(stop.site)
    factories = [vars(torch)[name] for name in _FACTORIES if name in vars(torch)]
    for call in ast.walk(node) if node else ():
        if isinstance(call, ast.Call) and not any(keyword.arg in ("device", None) for keyword in call.keywords):
            function = _value(call.func, stop.frame)
            if any(function is factory for factory in factories):
                return True
    return False


def tensors_named(stop: Stop) -> Iterator[Met]:
    frame = stop.frame
    node = node_at(stop.site)
    if node is None:  # Typed at a prompt, so there is no source: any name in the code may be an operand.
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_names):
            yield from _tensors(ast.Name(name), frame)
    else:
        yield from _operands(node, frame, outermost=True)


def _operands(node: ast.AST, frame: FrameType, *, outermost: bool = False) -> Iterator[Met]:
    parts = list(ast.iter_child_nodes(node))
    match node:
        case ast.Expr(value) | ast.Return(ast.expr() as value) | ast.Assign([ast.Name() | ast.Attribute()], value):
            yield from _operands(value, frame, outermost=outermost)
            return
        case ast.Attribute(attr=name) | ast.Call(ast.Attribute(attr=name)) if name in _NOT_ITS_DATA:
            return
        case ast.Call(function) if not outermost and isinstance(_value(function, frame), nn.Module):
            return  # That call has returned, so its arguments were in order.
        case ast.Subscript(value) if not outermost and isinstance(_value(value, frame), Tensor):
            parts = [value]  # The index may be on the CPU.
        case ast.Name() | ast.Attribute() | ast.Subscript() if _value(node, frame) is not None:
            yield from _tensors(node, frame)
            return
    for part in parts:
        yield from _operands(part, frame)


def _tensors(node: ast.expr, frame: FrameType) -> Iterator[Met]:
    owner = _value(node.value, frame) if isinstance(node, ast.Attribute) else None
    if isinstance(owner, nn.Module) and isinstance(node, ast.Attribute):
        text = node.attr
    else:
        text, owner = ast.unparse(node), None
    for path, tensor in objects.tensors_in(_value(node, frame), text, depth=2):
        yield Met(path, tensor, owner)


def _value(node: ast.AST, frame: FrameType) -> object:
    """What a name, an attribute or an item stands for, or None if it would take a property or a call to tell."""
    match node:
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            return frame.f_locals.get(name, frame.f_globals.get(name))
        case ast.Attribute(base, name):
            holder = _value(base, frame)
            member = objects.member(holder, name) if isinstance(holder, nn.Module) else None
            return getattr(holder, "__dict__", {}).get(name, member)
        case ast.Subscript(base, index):
            container, key = _value(base, frame), _value(index, frame)
            if isinstance(container, dict) and isinstance(key, str | int):
                return dict.get(container, key)
            if isinstance(container, list | tuple) and isinstance(key, int) and 0 <= key < len(container):
                return container[key]
    return None
