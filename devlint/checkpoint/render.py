"""An inspection as text, or as the object that `--output-format json` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from devlint.checkpoint.advice import Inspection
from devlint.checkpoint.contents import Entry, Usage, device_order
from devlint.checkpoint.findings import Finding, listed
from devlint.knowledge import catalog
from devlint.text import harmless, harmless_lines

JSON_VERSION = 1

_FORMATS = {
    "zip": "torch.save, zip format",
    "legacy": "torch.save, legacy format",
    "torchscript": "TorchScript archive",
    "safetensors": "safetensors, which records no devices",
}
_MAX_KEYS_SHOWN = 30


def as_json(filename: str, inspection: Inspection) -> dict[str, Any]:
    def devices(usage: dict[str, Usage]) -> dict[str, Any]:
        return {device: used._asdict() for device, used in usage.items()}

    return {
        "version": JSON_VERSION,
        "filename": filename,
        "error": None,
        "format": inspection.format,
        "size": inspection.size,
        "devices": devices(inspection.devices),
        "keys": [{"key": key, "kind": kind, "devices": devices(usage)} for key, kind, usage in inspection.entries],
        "pickled_modules": [{"key": key, "class": name} for key, name in inspection.pickled_modules],
        "imports": inspection.imports,
        "findings": [_finding_as_json(finding) for finding in inspection.findings],
        "verdict": inspection.verdict,
        "load": inspection.load,
    }


def error_as_json(filename: str, cause: str) -> dict[str, Any]:
    finding = Finding("DVL900", "error", None, cause, "")
    return {"version": JSON_VERSION, "filename": filename, "error": cause, "findings": [_finding_as_json(finding)]}


def _finding_as_json(finding: Finding) -> dict[str, Any]:
    return {"code": finding.code, "name": catalog.rules()[finding.code].name, **finding._asdict()}


def as_text(filename: str, inspection: Inspection) -> str:
    """With colour codes, which `click.echo` strips where they are not wanted."""
    name = harmless_lines(harmless(filename))
    heading = f"{click.style(name, bold=True)}: {_FORMATS[inspection.format]}, {_size(inspection.size)}"
    blocks = [heading, _table(inspection), "\n".join(_notes(inspection))]
    for finding in inspection.findings:
        label = click.style(f"{finding.severity}[{finding.code}]", fg="yellow", bold=True)
        blocks.append(f"{label}: {harmless(finding.message)}\n  help: {harmless(finding.help)}")
    blocks.append(f"{click.style('verdict', bold=True)}: {harmless(inspection.verdict)}\n  {harmless(inspection.load)}")
    return "\n\n".join(block for block in blocks if block)


def _notes(inspection: Inspection) -> Iterator[str]:
    for key, name in inspection.pickled_modules[:_MAX_KEYS_SHOWN]:
        yield f"note: {f'`{key}`' if key else 'the file'} is a whole pickled model ({name}), not a state dict"
    if inspection.imports:
        yield f"note: loading imports {listed(inspection.imports)}"


def _table(inspection: Inspection) -> str:
    entries = _grouped(inspection.entries) if len(inspection.entries) > _MAX_KEYS_SHOWN else inspection.entries
    shown = entries[:_MAX_KEYS_SHOWN]
    if hidden := entries[_MAX_KEYS_SHOWN:]:
        shown.append(_merged(f"({len(hidden):,} more)", "", hidden))
    rows = [("key", "kind", "device", "tensors", "bytes")]
    for key, kind, devices in [*shown, Entry("total", "", inspection.devices)]:
        cells = [(device, f"{used.tensors:,}", _size(used.bytes)) for device, used in devices.items()] or [("", "", "")]
        rows += [(key, kind, *cells[0]), *(("", "", *more) for more in cells[1:])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, "<<<>>", widths, strict=True))
        for row in rows
    )
    return harmless_lines("\n".join(f"  {line}".rstrip() for line in lines))


def _grouped(entries: list[Entry]) -> list[Entry]:
    """A flat state dict has a key for each tensor. Gather those under the first part of their names."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.key.partition(".")[0], []).append(entry)
    return [
        _merged(f"{head}.*", f"{len(group):,} keys", group) if len(group) > 1 else group[0]
        for head, group in groups.items()
    ]


def _merged(key: str, kind: str, entries: list[Entry]) -> Entry:
    totals: dict[str, Usage] = {}
    for entry in entries:
        for device, used in entry.devices.items():
            before = totals.get(device, Usage())
            totals[device] = Usage(before.tensors + used.tensors, before.bytes + used.bytes)
    return Entry(key, kind, {device: totals[device] for device in sorted(totals, key=device_order)})


def _size(count: int) -> str:
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if count >= 1000**power:
            return f"{count / 1000**power:.1f} {unit}"
    return f"{count} B"
