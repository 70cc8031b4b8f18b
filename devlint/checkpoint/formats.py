"""Tell a checkpoint's format and read its object graph. Tensor data is measured, to notice truncation, but not read."""

from __future__ import annotations

import io
import json
import os
import re
import stat
import struct
import zipfile
import zlib
from typing import IO, Literal, NamedTuple

from devlint.checkpoint import foreign, limits
from devlint.checkpoint.limits import UnreadableCheckpoint, too_large
from devlint.checkpoint.unpickle import Unpickler
from devlint.checkpoint.values import Instance, Storage, Tensor
from devlint.knowledge import hollow_format, script_format

Format = Literal["zip", "legacy", "torchscript", "safetensors"]

# The pickled magic number: in binary, after up to 11 bytes of protocol and frame; or in text, under protocol 1.
_LEGACY = re.compile(rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19|L119547037146038801333356L", re.S)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DEVICE_IN_CODE = re.compile(rb'torch\.device\("([a-z]{1,16}(?::[0-9]{1,5})?)"\)')


class Saved(NamedTuple):
    format: Format
    size: int
    root: object
    names: frozenset[str] = frozenset()  # The classes and functions that loading would import.
    opcodes: frozenset[bytes] = frozenset()
    constants: object = ()  # TorchScript keeps the tensors of its code apart.
    devices_in_code: frozenset[str] = frozenset()
    simulated_gpus: frozenset[str] = frozenset()  # Where the tensors of TorchScript were, though they say "cpu".
    has_values: bool = True  # A rehearsal may have written it without.


def read(path: str | os.PathLike[str]) -> Saved:
    """Raises UnreadableCheckpoint, or FileNotFoundError if there is nothing at the path."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise UnreadableCheckpoint("a folder: name the checkpoint files in it")
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe could block for ever.
            raise UnreadableCheckpoint("not a regular file")
        with open(path, "rb") as file:
            return read_file(file, status.st_size)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise UnreadableCheckpoint(f"cannot be read: {error.strerror or error}") from None


def read_file(file: IO[bytes], size: int) -> Saved:
    head = file.read(foreign.HEAD_SIZE)
    file.seek(0)
    if not head:
        raise UnreadableCheckpoint("the file is empty")
    if head.startswith(b"PK\x03\x04"):
        return _read_zip(file, size)
    if _LEGACY.match(head):
        return _read_legacy(file, size)
    if head[8:9] == b"{" and head[5:8] == bytes(3):
        return _read_safetensors(file, size)
    if size < 16 and (head[:1] == b"\x80" or b"PK\x03".startswith(head) or head.endswith(b"\0")):
        raise UnreadableCheckpoint(f"truncated: the file has only {size} bytes")
    raise UnreadableCheckpoint(foreign.describe(head))


def _require(size: int, needed: int) -> None:
    if size < needed:
        raise UnreadableCheckpoint(f"truncated: the file has {size:,} of its {needed:,} bytes")


def _read_legacy(file: IO[bytes], size: int) -> Saved:
    reader = Unpickler(file, size)
    _magic, _version, _system, root, _storage_keys = (reader.load() for _ in range(5))
    _require(size, file.tell() + sum(8 + storage.size for storage in reader.storages.values()))
    return Saved("legacy", size, root, frozenset(reader.names), frozenset(reader.opcodes))


def _read_safetensors(file: IO[bytes], size: int) -> Saved:
    length = int.from_bytes(file.read(8), "little")
    if length > limits.MAX_INDEX:
        raise too_large("bytes of safetensors header", limits.MAX_INDEX)
    if size < 8 + length:
        raise UnreadableCheckpoint("truncated: the safetensors header ends early")
    text = file.read(length)
    if text.count(b"[") + text.count(b"{") > limits.MAX_OBJECTS:
        raise too_large("objects", limits.MAX_OBJECTS)
    try:
        header = json.loads(text.decode())
    except (ValueError, RecursionError):
        raise UnreadableCheckpoint("damaged: the safetensors header is not valid JSON") from None
    header.pop("__metadata__", None)
    tensors: list[object] = []
    data_size = 0
    for name, facts in header.items():
        match facts:
            case {"data_offsets": [int(start), int(end)]} if 0 <= start <= end < 1 << 63:
                # The format records no device, and its loaders default to the CPU.
                tensors += name, Tensor("cpu", Storage(name, "cpu", end - start))
                data_size = max(data_size, end)
            case _:
                raise UnreadableCheckpoint(f"damaged: the safetensors header has no valid offsets for {name[:80]!r}")
    _require(size, 8 + length + data_size)
    return Saved("safetensors", size, Instance("builtins.dict", keys_and_values=tensors))


def _read_zip(file: IO[bytes], size: int) -> Saved:
    try:
        archive = zipfile.ZipFile(_SmallReads(file))
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError):
        raise UnreadableCheckpoint("truncated or damaged: the zip directory at its end is missing or broken") from None
    try:
        return _read_archive(archive, file, size)
    except (zipfile.BadZipFile, zlib.error, struct.error, NotImplementedError, EOFError, ValueError, OverflowError):
        raise UnreadableCheckpoint("damaged: a member of the zip archive cannot be unpacked") from None


def _read_archive(archive: zipfile.ZipFile, file: IO[bytes], size: int) -> Saved:
    # Every member lies under one folder, whose name varies.
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if "data.pkl" not in members:
        kind = "a torch.export archive" if "archive_format" in members else "a zip archive with no data.pkl"
        raise UnreadableCheckpoint(f"not a PyTorch checkpoint: {kind}")

    has_values = hollow_format.LIST not in members

    def unpickle(stem: str) -> tuple[Unpickler, object]:
        member = members[f"{stem}.pkl"]
        pickle = _open_member(archive, member, file)
        skipped = pickle.read(0 if has_values else len(hollow_format.STOP))
        reader = Unpickler(pickle, member.file_size - len(skipped))
        root = reader.load()
        for storage in reader.storages.values() if has_values else ():
            name = f"{stem}/{storage.key}"
            if storage.device != "meta" and (name not in members or members[name].file_size < storage.size):
                raise UnreadableCheckpoint(f"damaged: the tensor data in {name[:80]!r} is missing or short")
        return reader, root

    reader, root = unpickle("data")
    if "constants.pkl" not in members:
        return Saved("zip", size, root, frozenset(reader.names), frozenset(reader.opcodes), has_values=has_values)
    code = [member for name, member in members.items() if name.startswith("code/") and name.endswith(".py")]
    if sum(member.file_size for member in code) > limits.MAX_TEXT:
        raise too_large("bytes of TorchScript code", limits.MAX_TEXT)
    texts = (_open_member(archive, member, file).read(member.file_size) for member in code)
    devices = frozenset(device.decode() for text in texts for device in _DEVICE_IN_CODE.findall(text))
    noted = members.get(f"extra/{script_format.DEVICE_FILE}")
    gpus = re.findall(rb"cuda:[0-9]+", _open_member(archive, noted, file).read(16)) if noted else []
    saved = Saved("torchscript", size, root, constants=unpickle("constants")[1], devices_in_code=devices)
    return saved._replace(simulated_gpus=frozenset(gpu.decode() for gpu in gpus))


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: IO[bytes]) -> IO[bytes]:
    if member.flag_bits & 1:
        raise UnreadableCheckpoint("the zip archive is encrypted")
    if member.header_offset < 0:
        raise zipfile.BadZipFile
    if member.compress_type == zipfile.ZIP_DEFLATED:
        if member.file_size > limits.MAX_INFLATED:
            raise too_large("bytes of compressed pickle", limits.MAX_INFLATED)
        return io.BufferedReader(archive.open(member))  # type: ignore[type-var]
    if member.compress_type != zipfile.ZIP_STORED:
        raise UnreadableCheckpoint("the zip archive is compressed in a way that torch cannot read")
    # Before Python 3.12, zipfile seeks by reading, and a pickle can hold gigabytes of arrays.
    file.seek(member.header_offset)
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile
    file.seek(name_size + extra_size, os.SEEK_CUR)
    return file


class _SmallReads(io.RawIOBase):
    """A file that refuses large reads, since zipfile reads a directory of whatever size the archive claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1, /) -> bytes:
        data = self._file.read(size if 0 <= size <= limits.MAX_INDEX else limits.MAX_INDEX + 1)
        if len(data) > limits.MAX_INDEX:
            raise too_large("bytes of zip directory", limits.MAX_INDEX)
        return data
