"""The editor's documents as files, and positions in both directions."""

from __future__ import annotations

import contextlib
import io
import json
import os
import tokenize
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from lsprotocol import types
from pygls import uris
from pygls.workspace import PositionCodec, TextDocument, Workspace

from devlint.report.finding import Edit, Place
from devlint.server.messages import Rows
from devlint.static.source.notebook import is_notebook

_MARK = "\ufeff"


def count_lines_as_editors_do() -> None:
    """Otherwise the server's copy of a text drifts from the editor's, and fixes land in the wrong place."""
    # pygls also ends a line at a form feed or U+2028.
    lines = property(lambda document: io.StringIO(document.source, newline="").readlines())
    TextDocument.lines = lines  # type: ignore[method-assign, assignment]
    convert = PositionCodec.position_from_client_units

    def within_line(codec: PositionCodec, lines: Sequence[str], position: types.Position) -> Any:
        """A position beyond a line's end means its end. pygls stops one short in the last line."""
        line = "".join(lines[position.line : position.line + 1]).rstrip("\r\n")
        character = min(position.character, codec.client_num_units(line))
        return convert(codec, lines, types.Position(position.line, character))

    PositionCodec.position_from_client_units = within_line  # type: ignore[method-assign, assignment]


class OpenFile(NamedTuple):
    is_notebook: bool
    cells: dict[int, TextDocument]  # Those that hold Python, by their number in a Place.

    def content(self) -> bytes:
        if not self.is_notebook:
            return _as_saved(self.cells[0].source)
        cells = [
            {"cell_type": "code", "source": self.cells[number].source} if number in self.cells else {"cell_type": "raw"}
            for number in range(1, max(self.cells, default=0) + 1)
        ]
        return json.dumps({"cells": cells}).encode()


class Documents:
    """What is open at one moment."""

    def __init__(self, workspace: Workspace) -> None:
        self._codec = workspace.position_codec
        self.files: dict[str, OpenFile] = {}
        loose = {document.uri: document for document in workspace.text_documents.values()}
        for notebook in workspace.notebook_documents.values():
            cells = {number: loose.pop(cell.document, None) for number, cell in enumerate(notebook.cells, 1)}
            code = {number: cell for number, cell in cells.items() if cell and cell.language_id == "python"}
            path = _path(notebook.uri)
            self.files[path if is_notebook(path) else path + ".ipynb"] = OpenFile(True, code)
        for uri, document in loose.items():
            # A notebook that an editor shows as a script keeps its name.
            path = _path(uri)
            self.files[path + ".py" if is_notebook(path) else path] = OpenFile(False, {0: document})
        self._versions = {path: [one.version for one in file.cells.values()] for path, file in self.files.items()}
        self._by_uri = {
            one.uri: (path, number) for path, file in self.files.items() for number, one in file.cells.items()
        }

    def changed_since(self, earlier: Documents) -> list[str]:
        return [path for path, versions in self._versions.items() if versions != earlier._versions.get(path)]

    def path_of(self, uri: str) -> str | None:
        return self._by_uri.get(uri, (None,))[0]

    def document(self, place: Place) -> TextDocument | None:
        return self.files[place.path].cells.get(place.cell) if place.path in self.files else None

    def garbles(self, edit: Edit) -> bool:
        """Whether it may copy a `?` that stands for a character which the file's encoding lacks."""
        document = self.document(edit.place)
        if document is None or "?" not in edit.content:
            return False
        return self.files[edit.place.path].content().count(b"?") > document.source.count("?") and not edit.place.cell

    def location(self, place: Place) -> types.Location:
        document = self.document(place)
        shift = document is not None and not place.cell and document.source.startswith(_MARK)

        def position(row: int, column: int, lines: tuple[str, ...]) -> types.Position:
            if document and not place.cell and "?" in "".join(lines):  # It may stand for a wider character.
                lines = ("".join(document.lines[row - 1 : row]).removeprefix(_MARK),)
            before = (_MARK if shift and row == 1 else "") + "".join(lines)[: column - 1]
            return types.Position(row - 1, self._codec.client_num_units(before))

        start = position(place.row, place.column, place.lines[:1])
        end = position(place.end_row, place.end_column, place.lines[-1:])
        return types.Location(
            document.uri if document else uris.from_fs_path(place.path) or "", types.Range(start, end)
        )

    def place(self, uri: str, position: types.Position) -> Place:
        path, cell = self._by_uri[uri]
        lines = self.files[path].cells[cell].lines
        at = self._codec.position_from_client_units(lines, position)
        column = at.character + 1 - (not cell and at.line == 0 and "".join(lines[:1]).startswith(_MARK))
        return Place(path, cell, at.line + 1, column, at.line + 1, column)

    def rows(self, uri: str, span: types.Range) -> Rows:
        return Rows(self._by_uri[uri][1], span.start.line + 1, span.end.line + 1)


def _path(uri: str) -> str:
    """A buffer with no file, such as a new one or an old revision, gets a name of its own in the working directory."""
    path = uris.to_fs_path(uri) if urlsplit(uri).path not in ("", "/") else None
    return os.path.abspath(path or quote(uri, safe=""))


def _as_saved(text: str) -> bytes:
    """In the encoding that it declares. What that cannot hold becomes one `?`, so that columns stay right."""
    data = text.encode(errors="replace")
    with contextlib.suppress(SyntaxError, LookupError, UnicodeError):  # The check says what is wrong with the line.
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        return data if encoding.startswith("utf-8") else text.encode(encoding, "replace")
    return data
