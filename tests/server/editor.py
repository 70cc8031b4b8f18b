"""An editor for the tests: pygls's client library, talking to a real `devlint server` over stdio."""

import asyncio
import re
import sys

from lsprotocol import types
from pygls.lsp.client import LanguageClient

WIDTHS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2)}


class Editor:
    def __init__(self, root, encoding="utf-16", options=None):
        self.encoding, self.texts, self.versions = encoding, {}, {}
        self.published, self.watched = [], []
        self.loop = asyncio.new_event_loop()
        self.client = LanguageClient("tests", "1")
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.append(params))
        self.client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: self._register(params))
        capabilities = types.ClientCapabilities(
            general=types.GeneralClientCapabilities(position_encodings=[encoding]),
            notebook_document=types.NotebookDocumentClientCapabilities(types.NotebookDocumentSyncClientCapabilities()),
            workspace=types.WorkspaceClientCapabilities(
                did_change_watched_files=types.DidChangeWatchedFilesClientCapabilities(dynamic_registration=True),
                workspace_edit=types.WorkspaceEditClientCapabilities(document_changes=encoding == "utf-16"),
            ),
        )
        self.run(self.client.start_io(sys.executable, "-m", "devlint", "server"))
        self.process = self.client._server
        params = types.InitializeParams(capabilities, root_uri=root.as_uri(), initialization_options=options)
        self.capabilities = self.run(self.client.initialize_async(params)).capabilities
        self.client.initialized(types.InitializedParams())

    def _register(self, params):
        self.watched += [
            one["globPattern"] for each in params.registrations for one in each.register_options["watchers"]
        ]

    def run(self, work):
        return self.loop.run_until_complete(asyncio.wait_for(work, 120))

    def until(self, done):
        async def wait():
            while not done():
                assert self.process.returncode is None
                await asyncio.sleep(0.005)

        self.run(wait())

    def quit(self):
        """Gives the exit status and the log."""
        self.run(self.client.shutdown_async(None))
        self.client.exit(None)
        log = self.run(self.process.stderr.read())
        self.run(self.client.stop())
        self.loop.close()
        return self.process.returncode, log.decode()

    def item(self, uri, text, language="python"):
        self.texts[uri], self.versions[uri] = text, 1
        return types.TextDocumentItem(uri, language, 1, text)

    def open(self, path, text):
        uri = path if isinstance(path, str) else path.as_uri()
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self.item(uri, text)))
        return uri

    def close(self, uri):
        del self.texts[uri]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def change(self, uri, old, new):
        """The parts of a notification that replaces the first `old`."""
        change = types.TextDocumentContentChangePartial(self.span(uri, old), new)
        self.texts[uri] = self.texts[uri].replace(old, new, 1)
        self.versions[uri] += 1
        return types.VersionedTextDocumentIdentifier(self.versions[uri], uri), [change]

    def replace(self, uri, old, new):
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(*self.change(uri, old, new)))

    def saw_change(self, path):
        event = types.FileEvent(path.as_uri(), types.FileChangeType.Changed)
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    def findings(self, uri, anew=False):
        """Those of the current version. With `anew`, the next that arrive."""
        start = len(self.published) if anew else 0

        def current():
            return [one for one in self.published[start:] if (one.uri, one.version) == (uri, self.versions[uri])]

        self.until(current)
        return current()[-1].diagnostics

    def is_cleared(self, uri):
        return any((one.uri, one.version) == (uri, None) and not one.diagnostics for one in self.published)

    def codes(self, uri, anew=False):
        return [one.code for one in self.findings(uri, anew)]

    def hover(self, uri, before):
        """At the start of this text."""
        params = types.HoverParams(types.TextDocumentIdentifier(uri), self.span(uri, before).start)
        found = self.run(self.client.text_document_hover_async(params))
        return found and found.contents.value

    def actions(self, uri, at):
        params = types.CodeActionParams(
            types.TextDocumentIdentifier(uri), self.span(uri, at), types.CodeActionContext([])
        )
        return self.run(self.client.text_document_code_action_async(params))

    # Positions, worked out here from the protocol's definition and with none of the server's code.

    def span(self, uri, piece):
        start = self.texts[uri].index(piece)
        return types.Range(*(self._position(self.texts[uri][:end]) for end in (start, start + len(piece))))

    def _position(self, before):
        codec, width = WIDTHS[self.encoding]
        lines = re.split(r"\r\n|\r|\n", before)
        return types.Position(len(lines) - 1, len(lines[-1].encode(codec)) // width)

    def edited(self, text, edits):
        offsets = {repr(self._position(text[:at])): at for at in reversed(range(len(text) + 1))}
        offsets |= {repr(self._position(text[: end.end()])): end.end() for end in re.finditer("\r\n", text)}
        for edit in reversed(edits):
            text = text[: offsets[repr(edit.range.start)]] + edit.new_text + text[offsets[repr(edit.range.end)] :]
        return text
