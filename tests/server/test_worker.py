"""Work that nobody waits for any more."""

import asyncio

import pytest

from devlint.server import worker
from devlint.server.messages import Snapshot


def test_a_long_check_is_stopped_once_it_is_stale_and_a_cancelled_one_leaves_no_answer_behind(monkeypatch, tmp_path):
    monkeypatch.setattr(worker, "_PATIENCE", 0.05)
    path, other = str(tmp_path / "a.py"), str(tmp_path / "b.py")
    states = [Snapshot(1, 0, {path: b"x = f(1)\n" * 1_000_000})]

    async def scene():
        hold = worker.Worker(lambda: states[-1], lambda: states[-1].revision)
        huge = asyncio.ensure_future(hold.ask("check", path))
        while hold._process is None:
            await asyncio.sleep(0.01)
        busy = hold._process
        states.append(Snapshot(2, 0, {path: b"x = (", other: b""}))
        with pytest.raises(worker.Stale):
            await huge
        assert await busy.wait() != 0
        cancelled = asyncio.ensure_future(hold.ask("check", other))
        await asyncio.sleep(0.01)
        cancelled.cancel()
        checked = await hold.ask("check", path)
        last = hold._process
        hold.stop()
        await last.wait()
        return checked

    assert [finding.code for finding in asyncio.run(scene()).findings] == ["DVL900"]
