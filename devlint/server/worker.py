"""The server's hold on its worker, which is started again whenever it has ended."""

from __future__ import annotations

import asyncio
import contextlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

from devlint.server.messages import LENGTH, Snapshot, framed

# The server's own path, so that no module in the project's folder is imported in place of one that devlint needs.
_START = "import sys; sys.path[:] = sys.argv[1:]; from devlint.server.serving import serve; serve()"
_PATIENCE = 10.0  # Seconds. Shorter work is left to finish even if stale, since a new worker parses everything again.


class Stale(Exception):
    """The files changed before the answer was ready."""


class Ended(Exception):
    """The worker died. Its traceback, if it had one, is in the editor's log."""


class Worker:
    def __init__(self, snapshot: Callable[[], Snapshot], revision: Callable[[], int]) -> None:
        self._snapshot, self._revision = snapshot, revision
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()

    async def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the Engine on the files as they are now. Raises Stale or Ended."""
        # A request that the editor cancels must not leave half an answer in the pipe.
        return await asyncio.shield(self._ask(self._revision(), method, arguments))

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()

    async def _ask(self, revision: int, method: str, arguments: tuple[object, ...]) -> Any:
        async with self._turn:
            if revision != self._revision():
                raise Stale
            exchange = asyncio.ensure_future(self._exchange(framed((self._snapshot(), method, arguments))))
            try:
                while not (await asyncio.wait([exchange], timeout=_PATIENCE))[0] and revision == self._revision():
                    pass
            finally:
                if exchange.cancel():
                    self.stop()
            if not exchange.done() or (not exchange.exception() and revision != self._revision()):
                raise Stale
            return exchange.result()

    async def _exchange(self, question: bytes) -> Any:
        if self._process is None or self._process.returncode is not None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                sys.executable, "-c", _START, *sys.path, stdin=pipe, stdout=pipe
            )
        questions, answers = self._process.stdin, self._process.stdout
        assert questions and answers
        try:
            questions.write(question)
            await questions.drain()
            return pickle.loads(await answers.readexactly(*LENGTH.unpack(await answers.readexactly(LENGTH.size))))
        except (ConnectionError, asyncio.IncompleteReadError):
            self.stop()
            raise Ended("devlint's analysis ended without an answer; the editor's log may say why") from None
