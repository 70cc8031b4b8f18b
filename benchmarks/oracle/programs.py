"""The hand-written programs in cases/. A file has a prelude, a line `#####`, and then a case a line.

In a case ` ;; ` is a line break, and `r` is the result.
"""

import functools
from pathlib import Path
from typing import Any

import torch

from benchmarks.oracle.variants import Trials

FILES = {path.stem: path for path in sorted(Path(__file__).with_name("cases").glob("*.txt"))}


def trials(path: Path) -> Trials:
    prelude, _, cases = path.read_text().partition("#####\n")
    exec(prelude, {})  # If a package is missing, every case would agree on that.
    for case in cases.splitlines():
        yield case, functools.partial(run, prelude + case.replace(" ;; ", "\n"))


def run(program: str) -> Any:
    names: dict[str, Any] = {}
    try:
        exec(program, names)
        return names.get("r")
    finally:
        torch.set_default_device(None)
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.set_device(0)
        torch.cuda.set_stream(torch.cuda.default_stream())
