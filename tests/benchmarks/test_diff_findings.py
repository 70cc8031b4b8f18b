"""diff_findings.py, on a copy of devlint whose rule pages are edited to change its findings."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import diff_findings
from benchmarks.diff_findings import Finding, Spot

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

ROOT = Path(__file__).parents[2]
LOAD = 'state = torch.load("last.pt")'


def commit(folder):
    git = ["git", "-C", str(folder), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in ("init", "add .", "commit --no-gpg-sign --no-verify --allow-empty -m test"):
        subprocess.run([*git, *arguments.split()], check=True, capture_output=True)
    return diff_findings.resolve(folder, "HEAD")


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "clones" / "lab" / "net"
    folder.mkdir(parents=True)
    (folder / "train.py").write_text(f"import torch\n{LOAD}\n")
    (folder / "click.py").write_text("raise SystemExit('the project was imported')\n")
    (tmp_path / "projects.json").write_text(json.dumps({"lab/net": commit(folder), "lab/absent": "0" * 40}))
    return folder


@pytest.fixture
def repository(tmp_path, monkeypatch):
    folder = tmp_path / "repository"
    folder.mkdir()
    commit(folder)
    monkeypatch.setattr(diff_findings, "REPOSITORY", folder)
    return folder


@pytest.fixture
def diff(tmp_path, clone, repository, capsys):
    def diff(*arguments, only="net"):
        clones, projects = f"{tmp_path}/clones/{{owner}}/{{name}}", f"{tmp_path}/projects.json"
        status = diff_findings.main([*arguments, "--clones", clones, "--projects", projects, "--only", only])
        return status, "".join(capsys.readouterr())

    return diff


def test_each_side_runs_its_own_devlint_and_a_commit_runs_once(repository, diff):
    for name in ("devlint", "rules"):
        shutil.copytree(ROOT / name, repository / name)
    (repository / ".gitignore").write_text("__pycache__\n")
    commit(repository)
    (page,) = repository.glob("rules/DVL002*")
    page.write_text(page.read_text("utf-8").replace("warning", "error", 1), "utf-8")

    status, output = diff("HEAD")
    assert status == 1, output
    assert f"changed lab/net train.py:2:9\n  | {LOAD}\n  - DVL002 warning" in output
    assert "  + DVL002 error" in output
    assert "1 -> 1 findings; 0 gained, 0 lost, 1 changed; CPU" in output
    assert "(kept)" not in output

    status, output = diff("HEAD", "HEAD")
    assert (status, output.count("(kept)")) == (0, 2)


def test_findings_are_paired_by_line():
    def finding(row, code):
        return Finding(Spot("a.py", 0, row, 1), code, "error", "", ())

    old = [finding(1, "DVL011"), finding(2, "DVL011"), finding(3, "DVL011"), finding(3, "DVL011")]
    new = [finding(1, "DVL011"), finding(2, "DVL012"), finding(3, "DVL011"), finding(4, "DVL011")]
    found = [(difference.kind, difference.finding.spot.row) for difference in diff_findings.differences(old, new)]
    assert found == [("changed", 2), ("lost", 3), ("gained", 4)]


def test_what_cannot_be_compared_is_named(clone, diff):
    def refusal(*arguments, **options):
        status, output = diff(*arguments, **options)
        assert status == 2
        return output

    assert "lab/absent: no clone at" in refusal("HEAD", only="lab")
    assert "no project" in refusal("HEAD", only="other")
    assert "nowhere is not a commit" in refusal("nowhere")
    assert "holds no devlint" in refusal("HEAD")
    (clone / "train.py").write_text("")
    assert "uncommitted changes, such as M train.py" in refusal("HEAD")
    assert f"is at {commit(clone)}; check out" in refusal("HEAD")
