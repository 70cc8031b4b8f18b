"""Run libraries' CPU tests with and without `--devlint-gpu-inputs`, and compare outcomes, CPU time and peak memory.

    python -m benchmarks.gpu_inputs CLONES [NAME ...] [--logs FOLDER]

CLONES holds a clone of each library in libraries.json, at its commit. Their dependencies must be importable.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
LIBRARIES = json.loads((HERE / "libraries.json").read_text(encoding="utf-8"))
OPTIONS = ["-q", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider", "-p", "benchmarks.gpu_inputs.seeding"]


class Run(NamedTuple):
    outcomes: dict[str, list[str]]
    seconds: float
    memory: int


def run(clone: Path, library: dict[str, Any], log: Path, *options: str) -> Run:
    path = [str(HERE.parents[1]), str(clone / library.get("source", ".")), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path), "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    xml = log.with_suffix(".xml")
    command = [sys.executable, "-m", "pytest", *OPTIONS, f"--junitxml={xml}", *options, *library["tests"]]
    with log.open("w") as output:
        child = subprocess.Popen(command, cwd=clone, env=environment, stdout=output, stderr=subprocess.STDOUT)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    cases = ElementTree.parse(xml).iter("testcase")
    outcomes = {f"{case.get('classname')}.{case.get('name')}": [each.tag for each in case] for case in cases}
    return Run(outcomes, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)


def compare(name: str, clone: Path, logs: Path) -> str:
    library, records = LIBRARIES[name], logs / f"{clone.name}.json"
    plain = run(clone, library, logs / f"{clone.name}.plain.txt")
    flags = [f"--devlint-gpu-inputs={library['package']}", f"--devlint-report={records}"]
    lent = run(clone, library, logs / f"{clone.name}.gpu.txt", *flags)
    differing = [
        test for test in {*plain.outcomes, *lent.outcomes} if plain.outcomes.get(test) != lent.outcomes.get(test)
    ]
    passed = sum(not outcome for outcome in plain.outcomes.values())
    return (
        f"{name}: {len(plain.outcomes)} tests, {passed} pass, {len(differing)} differ {sorted(differing)}; "
        f"{len(json.loads(records.read_text()))} places; {lent.seconds / plain.seconds:.2f}x of {plain.seconds:.0f} s; "
        f"{lent.memory / plain.memory:.2f}x the memory"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="part of a library's name")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="where to keep pytest's output")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        logs = Path(args.logs or temporary).resolve()
        logs.mkdir(parents=True, exist_ok=True)
        for name in LIBRARIES:
            if not args.names or any(part in name for part in args.names):
                print(compare(name, args.clones.resolve() / name.partition("/")[2], logs), flush=True)


if __name__ == "__main__":
    main()
