"""Walk a checkpoint's object graph: what lies on which device, and which parts are models or optimizers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from devlint.checkpoint import limits
from devlint.checkpoint.formats import Saved
from devlint.checkpoint.limits import too_large
from devlint.checkpoint.values import Instance, Storage, Tensor, fields
from devlint.text import harmless

Path = tuple[str, ...]  # Of keys, indices and attribute names, from the top.
Role = Literal["state dict", "optimizer state", "module"]

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_NODES = (Instance, Tensor, Storage, list, tuple)
# These are pickled as a call of the function that rebuilds them.
_REBUILT_BY = {
    ("numpy", "_reconstruct"): "NumPy array",
    ("numpy", "_frombuffer"): "NumPy array",
    ("numpy", "scalar"): "NumPy scalar",
    ("_codecs", "encode"): "bytes",
}
_PATH_SHOWN = 6
_PARTS_KEPT = 1000


class Usage(NamedTuple):
    tensors: int = 0
    bytes: int = 0  # Tensors that share a storage count it once. A view counts all of it, as the file does.


class Entry(NamedTuple):
    key: str
    kind: str
    devices: dict[str, Usage]


class Part(NamedTuple):
    """A state dict, an optimizer's state or a pickled module, wherever it lies."""

    role: Role
    path: Path
    value: Instance


@dataclass
class Contents:
    entries: list[Entry] = field(default_factory=list)
    devices: dict[str, Usage] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)
    visits: int = 0

    def spend(self, visits: int) -> None:
        self.visits += visits
        if self.visits > limits.MAX_VISITS:
            raise too_large("references to values", limits.MAX_VISITS)

    def usage(self, root: object) -> dict[str, Usage]:
        """The tensors and bytes under a value, by device."""
        totals: dict[str, list[int]] = {}
        seen: set[int] = set()
        pending: list[tuple[object, str | None]] = [(root, None)]
        while pending:
            value, owner = pending.pop()  # The device of the tensor that this value is a piece of.
            if not isinstance(value, _NODES) or id(value) in seen:
                continue
            if isinstance(value, Storage):
                totals.setdefault(owner or value.device, [0, 0])[1] += value.size
            elif isinstance(value, Tensor):
                # A piece that is tagged with another device is an attribute: a tensor in its own right.
                if owner is None or value.device not in (owner, "cpu"):
                    owner = value.device
                    totals.setdefault(owner, [0, 0])[0] += 1
                pending.append((value.parts, owner))
            else:
                inside = _inside(value)
                self.spend(len(inside))
                pending.extend((item, owner) for item in inside if isinstance(item, _NODES))
            seen.add(id(value))
        if len(totals) > limits.MAX_DEVICES:
            raise too_large("devices", limits.MAX_DEVICES)
        return {device: Usage(*totals[device]) for device in sorted(totals, key=device_order)}

    def fields(self, value: object) -> dict[str, object]:
        if isinstance(value, Instance):
            self.spend(len(value.keys_and_values or ()) // 2)
        return fields(value)


def survey(saved: Saved) -> Contents:
    contents = Contents()
    _find_parts(saved.root, contents)
    contents.devices = contents.usage((saved.root, saved.constants))
    roles = {id(part.value): part.role for part in contents.parts}
    for key, value in _top_level(saved, contents):
        if len(contents.entries) >= limits.MAX_KEYS:
            raise too_large("top-level keys", limits.MAX_KEYS)
        contents.entries.append(Entry(key, _kind(value, roles.get(id(value))), contents.usage(value)))
    return contents


def device_order(device: str) -> tuple[bool, str, int]:
    kind, _, index = device.partition(":")
    return kind != "cpu", kind, int(index or 0)


def printable(text: str) -> str:
    """Text from the file, made safe for a terminal and of a length to read."""
    return harmless(text if len(text) <= 200 else text[:197] + "...")


def _label(key: object) -> str:
    if isinstance(key, str):
        return printable(key)
    return str(key)[:40] if key is None or isinstance(key, int | float) else f"<{_kind(key, None)}>"


def _kind(value: object, role: Role | None) -> str:
    if isinstance(value, Instance):
        name = printable(value.kind.rpartition(".")[2])
        name = _REBUILT_BY.get((value.kind.partition(".")[0], name), name)
        return f"pickled {name}" if role == "module" else role or name
    return type(value).__name__.lower() if isinstance(value, Tensor | Storage) else type(value).__name__


def _inside(value: Instance | list[object] | tuple[object, ...]) -> list[object] | tuple[object, ...]:
    if isinstance(value, Instance):
        return [value.args, value.state, value.keys_and_values, value.items]
    return value


def _children(value: object) -> Iterable[tuple[object, object]]:
    """What a value holds, each with its key or index; None for the scaffolding of a pickled object."""
    if isinstance(value, Instance):
        return [*value.pairs(), *((None, part) for part in (*value.args, value.state, value.items) if part)]
    return enumerate(value) if isinstance(value, list | tuple) else ()


def _top_level(saved: Saved, contents: Contents) -> Iterator[tuple[str, object]]:
    root = saved.root
    if isinstance(root, Instance) and root.keys_and_values is None and isinstance(root.state, Instance):
        # A pickled object. Its submodules and attributes serve as keys, where they hold tensors.
        attributes = fields(root.state)
        for table in _MODULE_TABLES:
            attributes.update(fields(attributes.pop(table, None)))
        holders = [(printable(key), value) for key, value in attributes.items() if contents.usage(value)]
        yield from holders or [("(whole file)", root)]
    elif isinstance(root, Instance) and root.keys_and_values is not None:
        yield from ((_label(key), value) for key, value in root.pairs())
    elif isinstance(root, list | tuple) and len(root) <= limits.MAX_KEYS:
        yield from ((f"[{index}]", value) for index, value in enumerate(root))
    elif not (isinstance(root, Instance) and root.kind in ("builtins.dict", "collections.OrderedDict")):
        yield "(whole file)", root
    if saved.constants:
        yield "(constants)", saved.constants


def _find_parts(root: object, contents: Contents) -> None:
    seen: set[int] = set()
    pending: list[tuple[object, Path, int, Role | None]] = [(root, (), 0, None)]
    while pending:
        value, path, depth, within = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if depth > limits.MAX_DEPTH:
            raise too_large("levels of nesting", limits.MAX_DEPTH)
        if isinstance(value, Instance) and (role := _role(value, within, contents)):
            if len(contents.parts) < _PARTS_KEPT:
                contents.parts.append(Part(role, path, value))
            within = role
        children = [(key, child) for key, child in _children(value) if isinstance(child, Instance | list | tuple)]
        contents.spend(len(children) + len(value.args) if isinstance(value, Instance) else len(children))
        for key, child in reversed(children):
            if child and id(child) not in seen:
                hidden = key is None or len(path) >= _PATH_SHOWN or (isinstance(key, str) and key in _MODULE_TABLES)
                pending.append((child, path if hidden else (*path, _label(key)), depth + 1, within))


def _role(value: Instance, within: Role | None, contents: Contents) -> Role | None:
    attributes = contents.fields(value.state)
    if "_parameters" in attributes and "_modules" in attributes:
        # Of a model's submodules, only wrappers are worth a word.
        return "module" if within != "module" or is_parallel_wrapper(value, attributes) else None
    entries = contents.fields(value)
    if {"state", "param_groups"} <= (entries or attributes).keys():
        return "optimizer state"
    tensors = sum(isinstance(item, Tensor) for item in entries.values())
    scalars = sum(isinstance(item, int | float | str) for item in entries.values())
    # A state dict may hold extra state or an epoch beside its tensors; a checkpoint may hold a loss beside its dicts.
    is_state_dict = tensors > 0 and ("_metadata" in attributes or len(entries) - scalars == tensors > scalars)
    return "state dict" if is_state_dict and within is None else None


def is_parallel_wrapper(module: Instance, attributes: dict[str, object]) -> bool:
    # The attributes give away a subclass, whatever it is called.
    return module.kind.endswith("DataParallel") or {"device_ids", "dim"} <= attributes.keys()
