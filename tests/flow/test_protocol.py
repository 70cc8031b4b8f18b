"""The worked example in docs/architecture.md plugs in a library."""

import re
from pathlib import Path

from devlint.static.interpreter import protocol
from devlint.static.interpreter.heap import Handle
from devlint.static.interpreter.values import MISSING
from devlint.static.models.pytorch import factories, tensors
from tests.flow.test_bounds import codes

MANUAL = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
PROGRAM = "from audiokit import Reader, play\nplay(Reader('a').read().cuda())\nplay(Reader('a').read())\n"


def test_a_library_is_one_module(monkeypatch):
    assert codes(main=PROGRAM) == []
    example = re.search(r"## Adding a library.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    monkeypatch.setattr(protocol, "FUNCTIONS", dict(protocol.FUNCTIONS))
    names = {
        "Handle": Handle,
        "MISSING": MISSING,
        "models": protocol.models,
        "factories": factories,
        "tensors": tensors,
    }
    exec("from __future__ import annotations\n" + example, names)
    protocol.function_model.cache_clear()
    try:
        assert codes(main=PROGRAM) == ["DVL016"]
    finally:
        protocol.function_model.cache_clear()
