"""A pickle reader that builds only the stand-ins in `values`.

`pickle.Unpickler` with an inert `find_class` would run no code either, but it reads every string into memory, hashes
keys of any depth and lets the file size its memo. This reader skips data and counts what it builds.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable
from typing import IO, Any

from devlint.checkpoint import limits, values
from devlint.checkpoint.limits import UnreadableCheckpoint, too_large
from devlint.checkpoint.values import SKIPPED, Instance, Name, Storage

_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_UNSET = object()


class Unpickler:
    """Reads the pickles that follow one another in `stream`, within its next `size` bytes."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.names: set[str] = set()  # Every class and function referred to.
        self.storages: dict[str, Storage] = {}
        self.opcodes: set[bytes] = set()
        self._stream = stream
        self._end = stream.tell() + size
        self._instructions = self._objects = self._text_kept = 0
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: list[object] = []

    def load(self) -> object:
        self._stack, self._marked, self._memo = [], [], []
        read, seen = self._stream.read, self.opcodes.add
        try:
            for count in range(self._instructions, limits.MAX_INSTRUCTIONS):
                opcode = read(1)
                action = _ACTIONS.get(opcode)
                if action is None:
                    self._instructions = count
                    return self._stop(opcode)
                seen(opcode)
                action(self)
        except (IndexError, ValueError, struct.error):
            raise self._failure("its instructions do not fit together") from None
        raise too_large("pickle instructions", limits.MAX_INSTRUCTIONS)

    def _stop(self, opcode: bytes) -> object:
        if opcode != pickle.STOP or self._stream.tell() > self._end:
            raise self._failure(f"0x{opcode.hex()} is not an instruction that torch.save writes")
        return self._stack.pop()

    def _failure(self, cause: str) -> UnreadableCheckpoint:
        if self._stream.tell() >= self._end:
            return UnreadableCheckpoint("truncated: the pickle ends early")
        return UnreadableCheckpoint(f"damaged pickle: {cause}")

    # Reading arguments

    def number(self, layout: struct.Struct) -> Any:
        return layout.unpack(self._stream.read(layout.size))[0]

    def line(self) -> str:
        line = self._stream.readline(limits.MAX_STRING)
        if not line.endswith(b"\n"):
            raise ValueError
        return self._kept(line[:-1]).decode("utf-8", "replace")

    def data(self, length: struct.Struct) -> bytes | None:
        """Bytes that follow their length, or None if they are too many to be a name."""
        size = self.number(length)
        if size <= limits.MAX_STRING:
            return self._kept(self._stream.read(size))
        self._stream.seek(min(self._stream.tell() + size, self._end))
        return None

    def _kept(self, data: bytes) -> bytes:
        self._text_kept += len(data)
        if self._text_kept > limits.MAX_TEXT:
            raise too_large("bytes of short strings", limits.MAX_TEXT)
        return data

    # The stack and the memo

    def push(self, value: object) -> None:
        self._stack.append(value)

    def push_new(self, value: object) -> None:
        self._objects += 1
        if self._objects > limits.MAX_OBJECTS:
            raise too_large("objects", limits.MAX_OBJECTS)
        self._stack.append(value)

    def push_text(self, length: struct.Struct) -> None:
        data = self.data(length)
        self._stack.append(SKIPPED if data is None else data.decode("utf-8", "replace"))

    def push_bytes(self, length: struct.Struct) -> None:
        self.data(length)
        self._stack.append(SKIPPED)

    def push_long(self, length: struct.Struct) -> None:
        data = self.data(length)
        self._stack.append(SKIPPED if data is None or len(data) > 16 else int.from_bytes(data, "little", signed=True))

    def top(self) -> Any:
        return self._stack[-1]

    def pop(self, count: int) -> list[Any]:
        if len(self._stack) < count:
            raise IndexError
        taken = self._stack[-count:]
        del self._stack[-count:]
        return taken

    def mark(self) -> None:
        if len(self._marked) >= limits.MAX_DEPTH:
            raise too_large("levels of nesting", limits.MAX_DEPTH)
        self._marked.append(self._stack)
        self._stack = []

    def pop_to_mark(self) -> list[Any]:
        taken, self._stack = self._stack, self._marked.pop()
        return taken

    def remember(self, index: int | None = None) -> None:
        memo = self._memo
        if index is None or index == len(memo):
            memo.append(self._stack[-1])
        elif 0 <= index < limits.MAX_INSTRUCTIONS:
            memo.extend([_UNSET] * (index + 1 - len(memo)))
            memo[index] = self._stack[-1]
        else:
            raise IndexError

    def recall(self, index: int) -> None:
        if self._memo[index] is _UNSET:
            raise IndexError
        self._stack.append(self._memo[index])

    # Building

    def name(self, module: object, name: object) -> None:
        if not isinstance(module, str) or not isinstance(name, str):
            raise ValueError
        dotted = f"{_PYTHON_2_MODULES.get(module, module)}.{name}"
        self._kept(dotted.encode())
        self.names.add(dotted)
        self.push_new(Name(dotted))

    def call(self, callee: object, args: object) -> None:
        kind = callee.dotted if isinstance(callee, Name) else "<computed>"
        match args:
            case (list(pairs),) if kind == "collections.OrderedDict":  # As Python 2 pickled one.
                self._objects += len(pairs)
                flat = [part for pair in pairs if isinstance(pair, list) and len(pair) == 2 for part in pair]
                self.push_new(Instance(kind, keys_and_values=flat))
            case _:
                self.push_new(values.called(kind, args if isinstance(args, tuple) else (args,)))

    def persistent(self, identity: object) -> None:
        found = values.persistent(identity)
        self.push_new(self.storages.setdefault(found.key, found) if isinstance(found, Storage) else found)

    def extend(self, items: list[object]) -> None:
        target = self._stack[-1]
        if isinstance(target, Instance):
            target.items = target.items or []
            target = target.items
        if not isinstance(target, list):
            raise ValueError
        target.extend(items)

    def update(self, keys_and_values: list[object]) -> None:
        target = self._stack[-1]
        if not isinstance(target, Instance) or len(keys_and_values) % 2:
            raise ValueError
        target.keys_and_values = target.keys_and_values or []
        target.keys_and_values.extend(keys_and_values)

    def build(self) -> None:
        state = self._stack.pop()
        if isinstance(self._stack[-1], Instance):
            self._stack[-1].state = state


_U8, _U16, _U32, _U64, _I32, _F64 = map(struct.Struct, ["<B", "<H", "<I", "<Q", "<i", ">d"])

# Absent: extension codes, out-of-band buffers, and what only protocol 0 or Python 2's old-style classes need.
_ACTIONS: dict[bytes, Callable[[Unpickler], object]] = {
    pickle.PROTO: lambda u: u.number(_U8),
    pickle.FRAME: lambda u: u.number(_U64),
    pickle.NONE: lambda u: u.push(None),
    pickle.NEWTRUE: lambda u: u.push(True),
    pickle.NEWFALSE: lambda u: u.push(False),
    pickle.BININT1: lambda u: u.push(u.number(_U8)),
    pickle.BININT2: lambda u: u.push(u.number(_U16)),
    pickle.BININT: lambda u: u.push(u.number(_I32)),
    pickle.BINFLOAT: lambda u: u.push(u.number(_F64)),
    pickle.INT: lambda u: u.push(int(u.line())),
    pickle.LONG: lambda u: u.push(int(u.line().rstrip("L"))),
    pickle.LONG1: lambda u: u.push_long(_U8),
    pickle.LONG4: lambda u: u.push_long(_U32),
    pickle.SHORT_BINSTRING: lambda u: u.push_text(_U8),
    pickle.BINSTRING: lambda u: u.push_text(_U32),
    pickle.SHORT_BINUNICODE: lambda u: u.push_text(_U8),
    pickle.BINUNICODE: lambda u: u.push_text(_U32),
    pickle.BINUNICODE8: lambda u: u.push_text(_U64),
    pickle.SHORT_BINBYTES: lambda u: u.push_bytes(_U8),
    pickle.BINBYTES: lambda u: u.push_bytes(_U32),
    pickle.BINBYTES8: lambda u: u.push_bytes(_U64),
    pickle.BYTEARRAY8: lambda u: u.push_bytes(_U64),
    pickle.MARK: Unpickler.mark,
    pickle.POP: lambda u: u.pop(1),
    pickle.POP_MARK: Unpickler.pop_to_mark,
    pickle.DUP: lambda u: u.push(u.top()),
    pickle.MEMOIZE: Unpickler.remember,
    pickle.BINPUT: lambda u: u.remember(u.number(_U8)),
    pickle.LONG_BINPUT: lambda u: u.remember(u.number(_U32)),
    pickle.BINGET: lambda u: u.recall(u.number(_U8)),
    pickle.LONG_BINGET: lambda u: u.recall(u.number(_U32)),
    pickle.EMPTY_TUPLE: lambda u: u.push(()),
    pickle.TUPLE1: lambda u: u.push_new(tuple(u.pop(1))),
    pickle.TUPLE2: lambda u: u.push_new(tuple(u.pop(2))),
    pickle.TUPLE3: lambda u: u.push_new(tuple(u.pop(3))),
    pickle.TUPLE: lambda u: u.push_new(tuple(u.pop_to_mark())),
    pickle.EMPTY_LIST: lambda u: u.push_new([]),
    pickle.EMPTY_SET: lambda u: u.push_new([]),
    pickle.FROZENSET: lambda u: u.push_new(u.pop_to_mark()),
    pickle.APPEND: lambda u: u.extend(u.pop(1)),
    pickle.APPENDS: lambda u: u.extend(u.pop_to_mark()),
    pickle.ADDITEMS: lambda u: u.extend(u.pop_to_mark()),
    pickle.EMPTY_DICT: lambda u: u.push_new(Instance("builtins.dict")),
    pickle.SETITEM: lambda u: u.update(u.pop(2)),
    pickle.SETITEMS: lambda u: u.update(u.pop_to_mark()),
    pickle.GLOBAL: lambda u: u.name(u.line(), u.line()),
    pickle.STACK_GLOBAL: lambda u: u.name(*u.pop(2)),
    pickle.REDUCE: lambda u: u.call(*u.pop(2)),
    pickle.NEWOBJ: lambda u: u.call(*u.pop(2)),
    pickle.NEWOBJ_EX: lambda u: u.call(*u.pop(3)[:2]),
    pickle.BUILD: Unpickler.build,
    pickle.BINPERSID: lambda u: u.persistent(*u.pop(1)),
}
