"""Remove one placement at a time from a library, and count how often its own tests notice with GPU inputs.

    python -m benchmarks.gpu_inputs.mutants CLONES NAME [--sample N] [--most-tests N] [--only TEXT ...]

The mutants are those of benchmarks/mutation.py and each `register_buffer()`, on lines that the tests run. Each gets the
tests that run its line. It is caught by a finding at a place where the original has none. `check` is given the changed
file and those that such findings name. labels/NAME.txt lists the mutants that are no bugs. The clone is never changed.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from benchmarks import mutation
from benchmarks.gpu_inputs.__main__ import HERE, LIBRARIES, OPTIONS


class Tracer:
    """A plugin that notes which tests run each line of the package."""

    def __init__(self, package: Path) -> None:
        self.tests: dict[str, dict[str, None]] = defaultdict(dict)
        self._folder, self._test = str(package), ""

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if not frame.f_code.co_filename.startswith(self._folder):
            return None
        self.tests[f"{os.path.relpath(frame.f_code.co_filename)}:{frame.f_lineno}"][self._test] = None
        return self._trace

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test = nodeid
        sys.settrace(self._trace)

    def pytest_sessionfinish(self) -> None:
        sys.settrace(None)
        foreign = [name for name, module in sys.modules.items() if os.getcwd() not in str(vars(module).get("__file__"))]
        Path("traced.json").write_text(json.dumps([self.tests, foreign]))


class Failures:
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            Path("failed").touch()


def run_pytest(arguments: list[str], plugin: object) -> None:
    """In a fork, which has torch already and the library not yet."""

    def child() -> None:
        os.dup2(os.open("pytest.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        pytest.main([*OPTIONS, "--assert=plain", *arguments], [plugin])

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()


def places(package: str, tests: list[str]) -> set[tuple[str, int]] | None:
    """None if a test fails, as it would on the CPU."""
    for name in ("failed", "found.json"):
        Path(name).unlink(missing_ok=True)
    run_pytest([f"--devlint-gpu-inputs={package}", "--devlint-report=found.json", *tests], Failures())
    if Path("failed").exists() or not Path("found.json").exists():
        return None
    return {(each["filename"], each["location"]["row"]) for each in json.loads(Path("found.json").read_text())}


def judged(library: dict[str, Any], args: argparse.Namespace) -> Iterator[tuple[mutation.Mutant, list[str], bool]]:
    """Each mutant that passes the CPU tests, with its new places, and whether `check` catches it."""
    folder = Path(library.get("source", "."), library["package"])
    sys.path[:0] = [os.getcwd(), str(folder.parent.resolve())]
    importlib.import_module("devlint.gpu_inputs.session")
    run_pytest(library["tests"], Tracer(folder.resolve()))
    tests_of, foreign = json.loads(Path("traced.json").read_text())
    for name in foreign:
        if name.partition(".")[0] != library["package"] and "test" not in name and not name.startswith("_"):
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
    before = places(library["package"], library["tests"])
    assert before is not None, Path("pytest.txt").read_text()
    files = [path for path in sorted(folder.rglob("*.py")) if not any("test" in part for part in path.parts)]
    every = [each for path in files for make in MAKERS for each in sorted(make(path, path.read_bytes()))]
    chosen = [each for each in every if f"{each.path}:{each.row}" in tests_of]
    if args.sample:
        chosen = sorted(random.Random(0).sample(chosen, min(args.sample, len(chosen))))
    for mutant in (each for each in chosen if any(text in each.name for text in args.only)):
        tests, original = list(tests_of[f"{mutant.path}:{mutant.row}"]), mutant.path.read_bytes()
        mutant.path.write_bytes(mutant.source)
        after = places(library["package"], tests[:: -(-len(tests) // args.most_tests)])
        if after is not None:
            checked = sorted({mutant.path.resolve(), *(Path(name).resolve() for name, _ in after - before)})
            gained = mutation.findings(checked)
            mutant.path.write_bytes(original)
            is_checked = bool(gained and gained - mutation.findings(checked))
            yield mutant, [f"{Path(name).name}:{row}" for name, row in sorted(after - before)], is_checked
        mutant.path.write_bytes(original)


MAKERS = (mutation.mutants, mutation.buffer_mutants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("name", choices=[name.partition("/")[2] for name in LIBRARIES])
    parser.add_argument("--sample", type=int, metavar="N", help="a seeded sample of the mutants")
    parser.add_argument("--most-tests", type=int, default=8, metavar="N", help="for one mutant, evenly spread")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="part of a mutant's name")
    args = parser.parse_args()
    library = next(each for name, each in LIBRARIES.items() if name.endswith(f"/{args.name}"))
    labels = HERE / "labels" / f"{args.name}.txt"
    harmless = mutation.read_labels(labels) if labels.exists() else set()
    sys.dont_write_bytecode = True  # Two mutants of one size, written within a second, would share their bytecode.
    sys.path.insert(0, str(HERE.parents[1]))
    bugs = []
    with tempfile.TemporaryDirectory() as temporary:
        ignored = shutil.ignore_patterns(".git", "__pycache__")
        os.chdir(shutil.copytree(args.clones / args.name, Path(temporary, args.name), ignore=ignored))
        for mutant, found, is_checked in judged(library, args):
            line = mutant.path.read_text().splitlines()[mutant.row - 1].strip()
            notes = ["(labelled harmless)"] * (mutant.name in harmless) + ["(check too)"] * is_checked
            print(*(found or ["survived"]), *notes, "", mutant.name, "", line, flush=True)
            bugs += [(bool(found), is_checked)] * (mutant.name not in harmless)
    print(f"Caught with GPU inputs, of the real bugs: {mutation.share([found for found, _ in bugs])}")
    print(f"Caught by check: {mutation.share([is_checked for _, is_checked in bugs])}")


if __name__ == "__main__":
    main()
