"""The verdict on a checkpoint: where it loads as it is, and the call that loads it anywhere."""

from __future__ import annotations

import json
import os
import pickle
import re
from typing import NamedTuple

from devlint.checkpoint import findings, formats
from devlint.checkpoint.contents import Contents, Entry, Usage, printable, survey
from devlint.checkpoint.findings import Finding, accelerators, listed
from devlint.checkpoint.formats import Format, Saved

# What torch.load accepts under weights_only=True, its default since 2.6. A test holds both tables to torch's own.
_SAFE_NAMES = re.compile(
    r"""collections\.(OrderedDict|Counter) | _codecs\.encode | builtins\.(set|bytearray|complex)
    | torch\.(cuda\.)?(sparse\.|storage\.)?\w*(Storage|Tensor)
    | torch\.(Size|device|bool|(b?float|b?complex|q?u?int|bits)\d\w*|per_(tensor|channel)_\w+)
    | torch\.(nn\.parameter\.Parameter|serialization\._get_layout|_tensor\._rebuild_from_type_v2)
    | torch\._utils\._rebuild_\w+ | torch\.nested\._internal\.nested_tensor\.(NestedTensor|_rebuild_njt)""",
    re.VERBOSE,
)
_UNSAFE_OPCODES = {
    *(pickle.FRAME, pickle.MEMOIZE, pickle.INT, pickle.LONG, pickle.LONG4, pickle.POP, pickle.POP_MARK),
    *(pickle.SHORT_BINBYTES, pickle.BINBYTES, pickle.BINSTRING),
}


class PickledModule(NamedTuple):
    key: str | None
    class_name: str


class Inspection(NamedTuple):
    format: Format
    size: int
    devices: dict[str, Usage]
    entries: list[Entry]
    pickled_modules: list[PickledModule]
    imports: list[str]  # What loading imports beyond torch's allow-list.
    findings: list[Finding]
    verdict: str
    load: str  # The call that loads it on any machine.
    has_optimizer: bool


def inspect(path: str | os.PathLike[str]) -> Inspection:
    """Raises UnreadableCheckpoint, or FileNotFoundError if there is nothing at the path."""
    return assess(formats.read(path), os.fspath(path))


def assess(saved: Saved, path: str) -> Inspection:
    contents = survey(saved)
    modules = [
        PickledModule(findings.key_of(part), printable(part.value.kind))
        for part in contents.parts
        if part.role == "module"
    ]
    imports = sorted(printable(name) for name in saved.names if not _SAFE_NAMES.fullmatch(name))
    unpickles = bool(imports or saved.opcodes & _UNSAFE_OPCODES)
    found = findings.find(saved, contents)
    needs = [None if saved.has_values else "has no values, and loads only in a rehearsal"]
    needs.append(_devices_needed(saved, contents))
    if unpickles:
        needs.append("needs weights_only=False, which runs code from the file")
    if modules:
        needs.append("needs the model's classes to be importable")
    if any(finding.code == "DVL003" for finding in found):
        needs.append("only the wrapper's .module runs on other devices")
    verdict = "; ".join(filter(None, needs)) or "loads on any machine"
    return Inspection(
        saved.format,
        saved.size,
        contents.devices,
        contents.entries,
        modules,
        imports,
        found,
        verdict,
        _load_call(saved.format, path, unpickles),
        any(part.role == "optimizer state" for part in contents.parts),
    )


def _devices_needed(saved: Saved, contents: Contents) -> str | None:
    if fixed := accelerators(saved.devices_in_code):
        return f"runs only on a machine that has {listed(fixed)}"
    devices = accelerators({*contents.devices, *saved.simulated_gpus})
    if not devices:
        return None
    highest = {kind: int(index or 0) for kind, _, index in (device.partition(":") for device in devices)}
    lacks = []
    for kind, index in highest.items():
        if index:
            lacks.append(f"with fewer than {index + 1} {'GPUs' if kind == 'cuda' else f'{kind} devices'}")
        else:
            lacks.append("with no GPU" if kind == "cuda" else f"with no {kind} device")
    return f"needs map_location on a machine {' or '.join(lacks[:4])}"


def _load_call(format: Format, path: str, unpickles: bool) -> str:
    literal = json.dumps(path, ensure_ascii=False) if path.isprintable() else ascii(path)
    if format == "safetensors":
        return f"safetensors.torch.load_file({literal})"
    if format == "torchscript":
        return f'torch.jit.load({literal}, map_location="cpu")'
    return f'torch.load({literal}, map_location="cpu"{", weights_only=False" * unpickles})'
