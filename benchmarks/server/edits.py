"""How soon `devlint server` follows an edit, and whether its memory stays flat.

    python benchmarks/server/edits.py PATH_TO_TIMM

Each file of 450 to 550 lines is opened and edited over stdio. Every edit gives a text that the server has not seen, and
every other one has a mistake, whose finding must arrive. An edit costs the CPU time of the server and its worker, which
is compared with that of `libcst.parse_module` on the same file; the time by the clock is given too. Then the file with
the highest ratio is edited 1,000 times, with a hover after every tenth edit and train.py open beside it.

Exits 1 if the median ratio is above 3, or if memory grows by more than 5% after the first hundred edits.
"""

import argparse
import asyncio
import itertools
import statistics
import sys
import time
from pathlib import Path

import libcst
import psutil
from lsprotocol import types
from pygls.lsp.client import LanguageClient

EDITS = 20
ADDED = "\nimport torch\ndef added():\n    return torch.ones({0}).cuda() + torch.ones({0}){1}\n"


class Editor:
    async def start(self, root):
        self.client, self.arrived, self.versions = LanguageClient("benchmark", "1"), asyncio.Queue(), itertools.count(1)
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.arrived.put_nowait(params))
        await self.client.start_io(sys.executable, "-m", "devlint", "server")
        await self.client.initialize_async(types.InitializeParams(types.ClientCapabilities(), root_uri=root.as_uri()))

    async def stop(self):
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()

    async def findings(self, path, version):
        while ((params := await self.arrived.get()).uri, params.version) != (path.as_uri(), version):
            pass
        return params.diagnostics

    async def open(self, path):
        item = types.TextDocumentItem(path.as_uri(), "python", 0, path.read_text("utf-8"))
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await self.findings(path, 0)

    def close(self, path):
        self.client.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(path.as_uri()))
        )

    async def edit(self, path):
        """Gives the seconds until the findings arrived."""
        version, text = next(self.versions), path.read_text("utf-8")
        change = types.TextDocumentContentChangeWholeDocument(text + ADDED.format(version, ".cuda()" * (version % 2)))
        document, start = types.VersionedTextDocumentIdentifier(version, path.as_uri()), time.perf_counter()
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        added = [one for one in await self.findings(path, version) if one.range.start.line > text.count("\n")]
        assert len(added) == 1 - version % 2, (path, added)
        return time.perf_counter() - start

    async def hover(self, path):
        position = types.Position(path.read_text("utf-8").count("\n") + 3, len("    return torch."))
        params = types.HoverParams(types.TextDocumentIdentifier(path.as_uri()), position)
        assert "cpu" in (await self.client.text_document_hover_async(params)).contents.value


def total(measure):
    return sum(map(measure, psutil.Process().children(recursive=True)))


def cpu_seconds():
    return total(lambda process: sum(process.cpu_times()[:2]))


def parse_seconds(path):
    text, start, cpu_start = path.read_text("utf-8"), time.perf_counter(), time.process_time()
    libcst.parse_module(text)
    return time.perf_counter() - start, time.process_time() - cpu_start


async def speed(editor, root, path):
    await editor.open(path)
    await editor.edit(path)
    await editor.edit(path)  # The first finding after a file is opened has the project's imports indexed.
    before, waits, parses = cpu_seconds(), [], []
    for _ in range(EDITS):
        waits.append(await editor.edit(path))
        parses.append(parse_seconds(path))
    cost = (cpu_seconds() - before) / EDITS
    editor.close(path)
    parse_by_clock, parse = map(statistics.median, zip(*parses, strict=True))
    by_clock = statistics.median(waits) / parse_by_clock
    print(f"{path.relative_to(root)!s:48}{parse * 1e3:7.1f}ms{cost * 1e3:7.1f}ms{cost / parse:7.2f}{by_clock:10.2f}")
    return cost / parse, by_clock


async def memory(editor, root, path, edits):
    await editor.open(root / "train.py")
    await editor.open(path)
    sizes = []
    for number in range(1, edits + 1):
        await editor.edit(path)
        if number % 10 == 0:
            await editor.hover(path)
        if number % 100 == 0:
            sizes.append(total(lambda process: process.memory_info().rss) / 2**20)
            print(f"after {number:5} edits: {sizes[-1]:6.1f} MiB", flush=True)
    return max(sizes) / sizes[0] - 1


async def measure(root, edits):
    paths = [path for path in sorted(root.rglob("*.py")) if 450 <= path.read_bytes().count(b"\n") <= 550]
    editor = Editor()
    await editor.start(root)
    print(f"{'file':48}{'parse':>9}{'edit':>9}{'ratio':>7}{'by clock':>10}")
    ratios = {path: await speed(editor, root, path) for path in paths}
    median, by_clock = map(statistics.median, zip(*ratios.values(), strict=True))
    worst = max(ratios, key=ratios.get)
    print(f"{len(paths)} files: median {median:.2f} ({by_clock:.2f} by the clock), highest {ratios[worst][0]:.2f}")
    await editor.stop()
    await editor.start(root)  # Memory that the other files have freed could hide a leak.
    growth = await memory(editor, root, worst, edits)
    print(f"growth after the first hundred edits: {growth:.1%}")
    await editor.stop()
    return int(median > 3 or growth > 0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timm", type=Path)
    parser.add_argument("--edits", type=int, default=1000, choices=range(100, 10_001, 100), metavar="HUNDREDS")
    arguments = parser.parse_args()
    sys.exit(asyncio.run(measure(arguments.timm.resolve(), arguments.edits)))
