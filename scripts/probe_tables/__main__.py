from __future__ import annotations

import argparse
import warnings
from pathlib import Path
from typing import NoReturn
from unittest import mock

import torch

import devlint
from devlint.knowledge import torch_api
from devlint.simulator.explain import failure
from scripts import probe_tables
from scripts.probe_tables import layers, makers, operations, samples, writing


def _raise_unexplained(error: Exception, _: failure.Failure) -> NoReturn:
    """A report searches the program's variables for names, which here means every sample, for every refusal."""
    raise error


def modules() -> dict[str, str]:
    """The text of each generated file, by its name."""
    by_name = samples.by_name()
    with devlint.simulate(gpus=2), mock.patch.object(failure, "abort", _raise_unexplained):
        made = makers.tables(by_name)
        elsewhere = frozenset({*made["CASTS"], *made["JOINS"], *made["LIKE_FACTORIES"], *made["NEW_METHODS"]})
        functions = {**operations.tables(elsewhere, by_name), **made}
        classes = layers.tables()
    release = torch.__version__.partition("+")[0]
    return {
        "probed_operations.py": writing.module(
            "Tensor operations and factories.", release, functions, "DtypeKind, Operation"
        ),
        "probed_layers.py": writing.module("torch.nn's classes, and the optimizers.", release, classes),
    }


def main() -> None:
    parser = argparse.ArgumentParser(writing.COMMAND, description=probe_tables.__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(torch_api.__file__).parent, help="where to write")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")  # Deprecated functions are probed on purpose, since real code calls them.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for name, text in modules().items():
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
