"""Findings, fixes and devices in the protocol's terms."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from lsprotocol import types

from devlint.report.finding import UNUSED_SUPPRESSION, Finding, Place
from devlint.server.documents import Documents
from devlint.server.messages import Checked, Described, Location, Remedy
from devlint.text import harmless, harmless_lines

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}
_MAX_LOCATIONS = 8
_MAX_HINT = 80  # Characters.
_PUNCTUATION = re.compile(r"[\\*_\[\]<>&~!|`]")
_CODE_SPAN = re.compile(r"(`[^`]+`)")


def diagnostics(path: str, checked: Checked, documents: Documents) -> Iterator[tuple[str, types.Diagnostic]]:
    """Each with its document's URI. Whatever was not checked is marked, since silence would pass for a clean result."""
    for finding in checked.findings:
        yield documents.location(_shown_at(finding.place, documents)).uri, diagnostic(finding, documents)
    gaps = [(place, why, types.DiagnosticSeverity.Information) for place, why in checked.gaps]
    if checked.trouble:
        gaps.append((Place(path, 0, 1, 1, 1, 1), checked.trouble, types.DiagnosticSeverity.Error))
    for place, why, severity in gaps:
        at = documents.location(_shown_at(place, documents))
        yield at.uri, types.Diagnostic(at.range, harmless_lines(f"not checked: {why}"), severity, source="devlint")


def _shown_at(place: Place, documents: Documents) -> Place:
    """What concerns a whole notebook goes on its first cell."""
    file = documents.files.get(place.path)
    return place._replace(cell=min(file.cells, default=0)) if file and place.cell not in file.cells else place


def diagnostic(finding: Finding, documents: Documents) -> types.Diagnostic:
    return types.Diagnostic(
        documents.location(finding.place).range,
        harmless(finding.message) + (f"\nhelp: {harmless(finding.help)}" if finding.help else ""),
        _SEVERITIES[finding.severity],
        code=finding.code,
        source="devlint",
        tags=[types.DiagnosticTag.Unnecessary] if finding.code == UNUSED_SUPPRESSION else None,
        related_information=[
            types.DiagnosticRelatedInformation(documents.location(place), harmless(message))
            for place, message in finding.related
        ],
    )


def code_action(remedy: Remedy, documents: Documents, takes_versions: bool) -> types.CodeAction:
    changes: dict[str, list[types.TextEdit]] = {}
    versions: dict[str, int | None] = {}
    for place, content in remedy.edits:
        at, document = documents.location(place), documents.document(place)
        changes.setdefault(at.uri, []).append(types.TextEdit(at.range, content))
        versions[at.uri] = document.version if document else None
    # With a version, the editor refuses the edit if the text has changed in the meantime.
    versioned = [
        types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(uri=uri, version=versions[uri]), edits)
        for uri, edits in changes.items()
    ]
    return types.CodeAction(
        harmless(remedy.title),
        kind=types.CodeActionKind.QuickFix,
        diagnostics=[diagnostic(remedy.finding, documents)],
        is_preferred=remedy.is_safe_fix,
        edit=types.WorkspaceEdit(document_changes=versioned) if takes_versions else types.WorkspaceEdit(changes),
    )


def hover(described: Described, documents: Documents) -> types.Hover:
    return types.Hover(_markdown(described), documents.location(described.place).range)


def inlay_hint(described: Described, documents: Documents) -> types.InlayHint:
    label = harmless(" | ".join(f"{one.device} {one.condition}".rstrip() for one in described.locations))
    label = label.replace("`", "").replace(", which can be a GPU", "")
    return types.InlayHint(
        documents.location(described.place).range.end,
        f"on {label if len(label) <= _MAX_HINT else label[: _MAX_HINT - 1] + '…'}",
        tooltip=_markdown(described),
        padding_left=True,
    )


def _markdown(described: Described) -> types.MarkupContent:
    items = [_item(one, described.place) for one in described.locations[:_MAX_LOCATIONS]]
    if more := len(described.locations) - len(items):
        items.append(f"and {more} more")
    text = f"Device: {items[0]}" if len(items) == 1 else "Device:\n" + "".join(f"\n- {item}" for item in items)
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _item(location: Location, viewed: Place) -> str:
    text = f"**{_escaped(location.device)}** {_escaped(location.condition)}".rstrip()
    if location.cause is None:
        return text
    place, message = location.cause
    file = "" if place.path == viewed.path else f"{os.path.basename(place.path)}, "
    where = f"{file}{f'cell {place.cell}, ' if place.cell else ''}line {place.row}"
    return f"{text} ({_escaped(where)}: {_escaped(message.removesuffix(' here'))})"


def _escaped(text: str) -> str:
    """Nothing from a user's file becomes a link or an image. Code between backticks stays code."""
    pieces = _CODE_SPAN.split(harmless(text)) if "``" not in text else [harmless(text)]
    return "".join(piece if at % 2 else _PUNCTUATION.sub(r"\\\g<0>", piece) for at, piece in enumerate(pieces))
