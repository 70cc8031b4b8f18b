"""The conversation with an editor: which files to check next, and the requests that it can make."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]  # Its documented home.
from pygls.exceptions import JsonRpcContentModified
from pygls.lsp.server import LanguageServer

from devlint import __version__
from devlint.server import answers
from devlint.server.documents import Documents, count_lines_as_editors_do
from devlint.server.messages import Checked, Snapshot
from devlint.server.worker import Ended, Stale, Worker

_EDITS = (types.TEXT_DOCUMENT_DID_CHANGE, types.NOTEBOOK_DOCUMENT_DID_CHANGE)
_OTHER_CHANGES = (
    *(types.TEXT_DOCUMENT_DID_OPEN, types.TEXT_DOCUMENT_DID_SAVE, types.TEXT_DOCUMENT_DID_CLOSE),
    *(types.NOTEBOOK_DOCUMENT_DID_OPEN, types.NOTEBOOK_DOCUMENT_DID_SAVE, types.NOTEBOOK_DOCUMENT_DID_CLOSE),
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
)
# All cells, so that they have the numbers that `devlint check` gives them.
_NOTEBOOKS = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook("*")], save=True)


def serve() -> None:
    count_lines_as_editors_do()
    session = Session()
    try:
        session.server.start_io()
    finally:
        session.worker.stop()


class Session:
    def __init__(self) -> None:
        self.server = LanguageServer("devlint", __version__, notebook_document_sync=_NOTEBOOKS)
        self.worker = Worker(self._snapshot, lambda: self._revision)
        self._documents: Documents
        self._revision = self._disk_revision = 0
        self._recent: dict[str, int] = {}  # The revision in which each open file last changed.
        self._waiting: list[str] = []  # The files to check, the last one first.
        self._checking: asyncio.Future[None] | None = None
        self._published: dict[str, types.PublishDiagnosticsParams] = {}
        self._watched: set[str] = set()
        self._shows_hints = False

        self._on(types.INITIALIZE, self._initialize)
        self._on(types.INITIALIZED, lambda _: self._watch({"*.py", "pyproject.toml"}))
        for method in _EDITS:
            self._on(method, self._edited)
        for method in _OTHER_CHANGES:
            self._on(method, self._disk_changed)
        self._on_request(types.TEXT_DOCUMENT_HOVER, self._hover)
        quick_fixes = types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix])
        self._on_request(types.TEXT_DOCUMENT_CODE_ACTION, self._code_actions, quick_fixes)

    def _on(self, method: str, handler: Callable[[Any], None]) -> None:
        self.server.feature(method)(lambda params: handler(params))  # pygls sets attributes, which a method refuses.

    def _on_request(self, method: str, handler: Callable[[str, Any], Any], options: object = None) -> None:
        @self.server.feature(method, options)
        async def answer(params: Any) -> Any:
            path = self._documents.path_of(params.text_document.uri)
            try:
                return await handler(path, params) if path else None
            except Stale:
                raise JsonRpcContentModified from None

    def _can(self, capability: str) -> bool:
        return bool(get_capability(self.server.client_capabilities, capability))

    def _initialize(self, params: types.InitializeParams) -> None:
        self._documents = Documents(self.server.workspace)
        with contextlib.suppress(OSError):
            os.chdir(self.server.workspace.root_path or ".")  # As if `devlint check` were run there.
        options = params.initialization_options
        if isinstance(options, dict) and options.get("inlayHints") is True:
            self._shows_hints = True
            self._on_request(types.TEXT_DOCUMENT_INLAY_HINT, self._hints)

    def _watch(self, names: set[str]) -> None:
        if (new := sorted(names - self._watched)) and self._can(
            "workspace.did_change_watched_files.dynamic_registration"
        ):
            self._watched.update(new)
            options = types.DidChangeWatchedFilesRegistrationOptions(
                [types.FileSystemWatcher(f"**/{one}") for one in new]
            )
            registration = types.Registration(new[0], types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.server.client_register_capability(types.RegistrationParams([registration]))

    # Findings

    def _snapshot(self) -> Snapshot:
        buffers = {path: file.content() for path, file in self._documents.files.items()}
        return Snapshot(self._revision, self._disk_revision, buffers)

    def _disk_changed(self, params: object) -> None:
        self._disk_revision += 1
        self._edited(params)

    def _edited(self, params: object) -> None:
        """Every open file is looked at again. The worker soon sees which of them depend on what has changed."""
        self._revision += 1
        futures = self.server.protocol._request_futures  # pygls keeps that of every notification, 2 KB each.
        for key in [key for key, future in futures.items() if future.done()]:
            del futures[key]
        before, self._documents = self._documents, Documents(self.server.workspace)
        self._recent.update(dict.fromkeys(self._documents.changed_since(before), self._revision))
        self._recent = {path: self._recent[path] for path in self._documents.files}
        self._waiting = sorted(self._recent, key=self._recent.__getitem__)
        for uri in [uri for uri in self._published if self._documents.path_of(uri) is None]:
            del self._published[uri]
            self.server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        if self._checking is None or self._checking.done():
            self._checking = asyncio.ensure_future(self._check_waiting())

    async def _check_waiting(self) -> None:
        while self._waiting:
            path, revision = self._waiting[-1], self._revision
            try:
                checked = await self.worker.ask("check", path)
            except Stale:
                continue
            except Ended as error:
                checked = Checked(trouble=str(error))
            if revision == self._revision:
                self._publish(self._waiting.pop(), checked)
        if self._shows_hints and self._can("workspace.inlay_hint.refresh_support"):
            self.server.workspace_inlay_hint_refresh(None)

    def _publish(self, path: str, checked: Checked) -> None:
        self._watch(set(map(os.path.basename, checked.settings)))
        found = list(answers.diagnostics(path, checked, self._documents))
        for document in self._documents.files[path].cells.values():
            own = [diagnostic for uri, diagnostic in found if uri == document.uri]
            news = types.PublishDiagnosticsParams(document.uri, own, document.version)
            if news != self._published.get(document.uri):
                self._published[document.uri] = news
                self.server.text_document_publish_diagnostics(news)

    # Requests

    async def _hover(self, path: str, params: types.HoverParams) -> types.Hover | None:
        documents = self._documents
        found = await self.worker.ask("hover", path, documents.place(params.text_document.uri, params.position))
        return answers.hover(found, documents) if found else None

    async def _hints(self, path: str, params: types.InlayHintParams) -> list[types.InlayHint]:
        documents = self._documents
        found = await self.worker.ask("hints", path, documents.rows(params.text_document.uri, params.range))
        return [answers.inlay_hint(one, documents) for one in found]

    async def _code_actions(self, path: str, params: types.CodeActionParams) -> list[types.CodeAction]:
        if params.context.only and types.CodeActionKind.QuickFix not in params.context.only:
            return []
        documents, takes_versions = self._documents, self._can("workspace.workspace_edit.document_changes")
        found = await self.worker.ask("remedies", path, documents.rows(params.text_document.uri, params.range))
        sound = [one for one in found if not any(map(documents.garbles, one.edits))]
        return [answers.code_action(one, documents, takes_versions) for one in sound]
