"""A pytest plugin that keeps a fixed sample of the tests that need a GPU. README.md says how to use it."""

from __future__ import annotations

import hashlib
import socket
import sys
from pathlib import Path
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--without-gpu", type=Path, required=True, help="The list of the tests that run with no GPU.")
    parser.addoption("--at-most", type=int, help="How many test functions to take.")


def pytest_configure() -> None:
    sys.addaudithook(_skip_downloads)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    listing: Path = config.getoption("without_gpu")
    runnable = [item for item in items if not _is_skipped(item)]
    if config.getoption("devlint_simulate") == 0:
        listing.write_text("\n".join(item.nodeid for item in runnable))
        return
    without_gpu = set(listing.read_text().splitlines())
    by_function: dict[str, pytest.Item] = {}
    for item in sorted(runnable, key=lambda item: _digest(item.nodeid)):
        if item.nodeid not in without_gpu:
            by_function.setdefault(item.nodeid.partition("[")[0], item)
    chosen = {by_function[name] for name in sorted(by_function, key=_digest)[: config.getoption("at_most")]}
    print(f"\n{len(by_function)} test functions need a GPU")
    items[:] = [item for item in items if item in chosen]


def _skip_downloads(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1", socket.gethostname()):
        pytest.skip("needs a download", allow_module_level=True)


def _is_skipped(item: pytest.Item) -> bool:
    owners = (getattr(item, "cls", None), getattr(item, "obj", None))
    return bool(evaluate_skip_marks(item)) or any(getattr(owner, "__unittest_skip__", False) for owner in owners)


def _digest(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()
