"""A folder named torch stands in for the real one, which takes seconds to import."""

import os

import pytest

from devlint.live import inherit

FILES = {
    "torch/__init__.py": "ready = True",
    "entries.py": "import torch\ndef say(payload): print(payload, torch.ready)",
}


@pytest.fixture
def register():
    undos = []
    yield lambda *arguments: undos.append(inherit.register(*arguments))
    for undo in reversed(undos):
        undo()


def test_called_once_just_after_torch_is_imported(python, register):
    register("entries:say", "replaced")
    register("builtins:print", "second")
    register("entries:say", {"first": 1})
    code = (
        "import importlib.util; importlib.util.find_spec('torch'); print('before'); import torch, torch; print('after')"
    )
    assert python("-c", code, files=FILES).stdout.splitlines() == ["before", "{'first': 1} True", "second", "after"]


def test_waits_for_a_devlint_module_that_is_importing_torch(python, register):
    register("devlint.extra:entry", "called")
    files = {**FILES, "more/extra.py": "import torch\nentry = print"}
    assert python(
        "-c", "import devlint; devlint.__path__.append('more'); import devlint.extra", files=files
    ).stdout == ("called\n")


def test_grandchildren_inherit_and_the_users_sitecustomize_runs(python, register, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    register("entries:say", "called")
    files = {**FILES, "site/sitecustomize.py": "mine = 'mine'; print(mine, flush=True)"}
    inner = "import torch, sitecustomize; print(sitecustomize.mine)"
    result = python("-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}])", files=files)
    assert (result.stdout.splitlines(), result.stderr) == (["mine", "mine", "called True", "mine"], "")


@pytest.mark.parametrize("order", [1, -1])
def test_undoing_restores_the_environment(order):
    before = dict(os.environ)
    for undo in [inherit.register("a:f", 1), inherit.register("b:f", 2)][::order]:
        undo()
    assert dict(os.environ) == before
