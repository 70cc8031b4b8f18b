import json
import os
import subprocess
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from devlint.cli import main


class Workdir:
    """An empty working directory, and `devlint` run there in this process."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def git(self, *arguments, folder="."):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        done = subprocess.run(["git", *identity, "-C", folder, *arguments], capture_output=True, check=True)
        return os.fsdecode(done.stdout)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "Change")

    def devlint(self, *arguments, stdin=None):
        return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)

    def check(self, *arguments, stdin=None):
        return self.devlint("check", *arguments, stdin=stdin)

    def findings(self, *arguments, stdin=None):
        result = self.check("--output-format", "json", *arguments, stdin=stdin)
        assert result.exit_code in (0, 1), result.stderr
        return json.loads(result.stdout)

    def spots(self, *arguments, stdin=None):
        """Each finding as "file:row:column CODE"."""
        return [
            "{filename}:{location[row]}:{location[column]} {code}".format(**finding)
            for finding in self.findings(*arguments, stdin=stdin)
        ]

    def codes(self, *arguments):
        return [finding["code"] for finding in self.findings(*arguments)]

    def files(self, *arguments):
        return self.check("--show-files", *arguments).stdout.splitlines()


@pytest.fixture
def work(tmp_path, monkeypatch):
    for name in [
        name for name in os.environ if name.startswith(("DEVLINT_", "GIT_", "PRE_COMMIT")) or name.endswith("_COLOR")
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    root = Path(os.path.realpath(tmp_path)) / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    return Workdir(root)
