"""What a change to devlint does to its findings on real projects.

    python benchmarks/diff_findings.py OLD [NEW] --clones 'clones/{owner}/{name}' [--only REGEX]

OLD and NEW are commits of this repository. Without NEW, the working tree is compared with OLD. Both sides run on this
interpreter's packages, in one process, with no cache and no configuration file.

projects.json, beside this file, pins the projects. Clone each yourself, and check out its commit: nothing is fetched or
built, and no clone is changed. A commit's results are kept, with the CPU time of their run, so each is computed once.

Exits 0 if the findings are the same, 1 if they differ, and 2 if they could not be compared. Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

REPOSITORY = Path(__file__).resolve().parents[1]
CHECK = ["-m", "devlint", "check", "--isolated", "--no-cache", "--jobs", "1", "--output-format", "json"]
KEPT_FORMAT = "v1"


class CannotCompare(Exception):
    pass


class Project(NamedTuple):
    name: str
    commit: str
    clone: Path


class Spot(NamedTuple):
    file: str
    cell: int  # 0 outside a notebook.
    row: int
    column: int

    def __str__(self) -> str:
        cell = f":cell {self.cell}" if self.cell else ""
        return f"{self.file}{cell}:{self.row}:{self.column}"


class Finding(NamedTuple):
    spot: Spot
    code: str
    severity: str
    message: str
    details: tuple[str, ...]  # Related places, help and the fix, one line each.


class Run(NamedTuple):
    findings: list[Finding]
    cpu_seconds: float
    was_kept: bool


class Difference(NamedTuple):
    old: Finding | None
    new: Finding | None

    @property
    def kind(self) -> str:
        if self.old and self.new:
            return "changed"
        return "lost" if self.old else "gained"

    @property
    def finding(self) -> Finding:
        finding = self.new or self.old
        assert finding
        return finding


def git(folder: Path, *arguments: str) -> bytes:
    done = subprocess.run(["git", "--no-optional-locks", "-C", str(folder), *arguments], capture_output=True)
    if done.returncode:
        raise CannotCompare(f"git {arguments[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def resolve(folder: Path, revision: str) -> str:
    try:
        return git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except CannotCompare:
        raise CannotCompare(f"{revision} is not a commit in {folder}") from None


def pinned_projects(listing: Path, clones: str, only: re.Pattern[str]) -> list[Project]:
    projects = []
    for full_name, commit in json.loads(listing.read_bytes()).items():
        owner, _, name = full_name.partition("/")
        clone = Path(clones.replace("{owner}", owner).replace("{name}", name)).expanduser()
        if only.search(full_name):
            projects.append(Project(full_name, commit, clone.resolve()))
    if not projects:
        raise CannotCompare(f"no project in {listing} matches {only.pattern!r}")
    if faults := [f"{project.name}: {fault}" for project in projects if (fault := clone_fault(project))]:
        raise CannotCompare("\n".join(faults))
    return projects


def clone_fault(project: Project) -> str | None:
    if not (project.clone / ".git").exists():
        return f"no clone at {project.clone}; clone it there, and check out {project.commit}"
    if (head := resolve(project.clone, "HEAD")) != project.commit:
        return f"{project.clone} is at {head}; check out {project.commit}"
    if changes := git(project.clone, "status", "--porcelain", "--", "*.py", "*.ipynb").decode().splitlines():
        return f"{project.clone} has uncommitted changes, such as {changes[0].strip()}"
    return None


def run_side(commit: str | None, project: Project, results: Path, fresh: bool) -> Run:
    """The findings of one commit of devlint, or of the working tree if `commit` is None."""
    if commit is None:
        return read_run(check(REPOSITORY, project), was_kept=False)
    kept = results / KEPT_FORMAT / commit / f"{project.commit}.json"
    if kept.exists() and not fresh:
        return read_run(json.loads(kept.read_bytes()), was_kept=True)
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
        zipfile.ZipFile(io.BytesIO(git(REPOSITORY, "archive", "--format=zip", commit))).extractall(folder)
        record = check(Path(folder), project)
        # Renamed into place, so that an interrupted run leaves no half of a file.
        Path(folder, kept.name).write_text(json.dumps(record), encoding="utf-8")
        Path(folder, kept.name).replace(kept)
    return read_run(record, was_kept=False)


def check(tree: Path, project: Project) -> dict[str, Any]:
    if not (tree / "devlint" / "__main__.py").exists():
        raise CannotCompare("that commit holds no devlint")  # The installed one would answer in its place.
    # A working tree has its bytecode already, and an exported commit must not pay more for lacking it.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", str(tree / "devlint")])
    started = children_cpu_seconds()
    # Started in the clone, `-m` would let its modules shadow devlint's imports.
    command = [sys.executable, *CHECK, str(project.clone)]
    done = subprocess.run(command, cwd=tree, env={**os.environ, "PYTHONPATH": str(tree)}, capture_output=True)
    cpu_seconds = children_cpu_seconds() - started
    if done.returncode not in (0, 1) or not done.stdout:
        said = done.stderr.decode(errors="replace").strip()
        raise CannotCompare(f"{project.name}: devlint exited with {done.returncode}:\n{said}")

    def from_clone(record: dict[str, Any]) -> dict[str, Any]:
        if "filename" in record:
            record["filename"] = os.path.relpath(tree / record["filename"], project.clone)
        return record

    return {"findings": json.loads(done.stdout, object_hook=from_clone), "cpu_seconds": cpu_seconds}


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def read_run(record: dict[str, Any], was_kept: bool) -> Run:
    return Run([read_finding(finding) for finding in record["findings"]], record["cpu_seconds"], was_kept)


def read_finding(record: dict[str, Any]) -> Finding:
    details = [f"{read_spot(related)} {related['message']}" for related in record["related"]]
    if record["help"]:
        details.append(f"help: {record['help']}")
    if fix := record["fix"]:
        edits = ", ".join(f"{edit['content']!r} at {read_spot(edit)}" for edit in fix["edits"])
        details.append(f"{fix['applicability']} fix: {edits}")
    return Finding(read_spot(record), record["code"], record["severity"], record["message"], tuple(details))


def read_spot(record: dict[str, Any]) -> Spot:
    return Spot(record["filename"], record["cell"] or 0, record["location"]["row"], record["location"]["column"])


def differences(old: list[Finding], new: list[Finding]) -> list[Difference]:
    """A finding that goes and one that comes on the same line count as one that changed."""
    gone = sorted((Counter(old) - Counter(new)).elements())
    come = sorted((Counter(new) - Counter(old)).elements())
    found = []
    for finding in gone:
        successor = next((other for other in come if line_of(other) == line_of(finding)), None)
        if successor:
            come.remove(successor)
        found.append(Difference(finding, successor))
    found += [Difference(None, finding) for finding in come]
    return sorted(found, key=lambda difference: difference.finding)


def line_of(finding: Finding) -> Spot:
    return finding.spot._replace(column=0)


def source_line(clone: Path, spot: Spot) -> str:
    content = (clone / spot.file).read_bytes()
    if spot.cell:
        content = "".join(json.loads(content)["cells"][spot.cell - 1]["source"]).encode()
    return b"".join(content.splitlines()[spot.row - 1 : spot.row]).decode(errors="replace").strip()


def describe(difference: Difference, project: Project) -> Iterator[str]:
    spot = difference.finding.spot
    yield f"{difference.kind} {project.name} {spot}"
    yield f"  | {source_line(project.clone, spot)}"
    old, new = lines_of(difference.old), lines_of(difference.new)
    if old[:1] == new[:1]:
        yield f"    {old[0]}"
    yield from (f"  - {line}" for line in old if line not in new)
    yield from (f"  + {line}" for line in new if line not in old)


def lines_of(finding: Finding | None) -> list[str]:
    if finding is None:
        return []
    return [f"{finding.code} {finding.severity}, column {finding.spot.column}: {finding.message}", *finding.details]


def summary(name: str, old: Run, new: Run) -> str:
    kinds = Counter(difference.kind for difference in differences(old.findings, new.findings))
    counts = ", ".join(f"{kinds[kind]} {kind}" for kind in ("gained", "lost", "changed"))
    times = " -> ".join(f"{run.cpu_seconds:.1f} s{' (kept)' if run.was_kept else ''}" for run in (old, new))
    return f"{name}: {len(old.findings)} -> {len(new.findings)} findings; {counts}; CPU {times}"


def compare(options: argparse.Namespace) -> int:
    commits = [resolve(REPOSITORY, options.old), resolve(REPOSITORY, options.new) if options.new else None]
    summaries, total = [], 0
    for project in pinned_projects(options.projects, options.clones, options.only):
        old, new = (run_side(commit, project, options.results.resolve(), options.fresh) for commit in commits)
        for difference in differences(old.findings, new.findings):
            print(*describe(difference, project), sep="\n", end="\n\n", flush=True)
            total += 1
        summaries.append(summary(project.name, old, new))
    print(*summaries, f"Findings that differ: {total}", sep="\n")
    return 1 if total else 0


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW", nargs="?")
    parser.add_argument("--clones", required=True, metavar="PATTERN", help="such as 'clones/{owner}/{name}'")
    parser.add_argument("--only", default="", metavar="REGEX", help="the projects whose owner/name matches")
    parser.add_argument(
        "--projects", type=Path, default=Path(__file__).with_name("projects.json"), metavar="FILE", help="another list"
    )
    parser.add_argument(
        "--results", type=Path, default=REPOSITORY / ".findings", metavar="FOLDER", help="default: .findings"
    )
    parser.add_argument("--fresh", action="store_true", help="run kept sides again, to compare CPU time back to back")
    options = parser.parse_args(arguments)
    try:
        options.only = re.compile(options.only)
        return compare(options)
    except (CannotCompare, OSError, re.error, json.JSONDecodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
