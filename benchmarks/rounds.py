"""How `devlint check` does on projects that it had never seen: each round's first result, and today's.

    python benchmarks/rounds.py                                   # the first results, from the labels
    python benchmarks/rounds.py --clones 'clones/{owner}/{name}'  # today's too, with each finding that has no label

rounds/README.md has the method and the formats.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import real_fixes
from real_fixes import Record

FOLDER = Path(__file__).with_name("rounds")
# The first two state a fact about the code, and the last is about the file.
NOT_JUDGED = {("DVL001", "warning"), ("DVL002", "warning"), ("DVL900", "error")}


def read_lines(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def findings_in(repo: str, commit: str, clone: str) -> list[Record]:
    return [
        {
            "repo": repo,
            "path": found["filename"],
            "line": found["location"]["row"],
            "code": found["code"],
            "severity": found["severity"],
            "message": found["message"],
        }
        for found in real_fixes.findings_at(clone, commit, ".")
        if (found["code"], found["severity"]) not in NOT_JUDGED
    ]


def key(finding: Record) -> tuple[str, str, int, str]:
    return finding["repo"], finding["path"], finding["line"], finding["code"]


def share(part: int, whole: int) -> str:
    return f"{part} of {whole}" + (f" ({part / whole:.0%})" if whole else "")


def summary(findings: Sequence[Record], fixes: Sequence[Record]) -> str:
    errors = [one.get("label") for one in findings if one["severity"] == "error"]
    warnings = [one.get("label") for one in findings if one["severity"] == "warning"]
    flow = [fix.get("found", False) for fix in fixes if fix["flow"]]
    return (
        f"errors real {share(errors.count('real'), len(errors))}, "
        f"warnings false {share(warnings.count('false'), len(warnings))}, "
        f"device-flow fixes found {share(sum(flow), len(flow))}, "
        f"all fixes {share(sum(fix.get('found', False) for fix in fixes), len(fixes))}"
    )


def today(folder: Path, clones: str) -> tuple[list[Record], list[Record]]:
    def clone_of(repo: str) -> str:
        owner, name = repo.split("/")
        return clones.format(owner=owner, name=name)

    projects = json.loads((folder / "projects.json").read_text("utf-8"))
    labels = {key(one): one["label"] for one in read_lines(folder / "findings.jsonl")}
    findings = [one for repo, commit in projects.items() for one in findings_in(repo, commit, clone_of(repo))]
    fixes = read_lines(folder / "fixes.jsonl")
    return (
        [{**one, "label": labels.get(key(one))} for one in findings],
        [{**fix, "found": real_fixes.is_found(fix, clone_of(fix["repo"]))} for fix in fixes],
    )


def write_lines(path: Path, records: Sequence[Record]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rounds", nargs="*", help="all, unless some are named")
    parser.add_argument("--clones", metavar="PATTERN")
    parser.add_argument("--record", action="store_true", help="store today's result as a new round's first")
    options = parser.parse_args()
    for name in options.rounds or sorted(path.name for path in FOLDER.iterdir() if path.is_dir()):
        folder = FOLDER / name
        is_recorded = (folder / "findings.jsonl").exists()
        if options.record and (is_recorded or not options.clones):
            sys.exit(f"round {name}: --record needs --clones, and a round with no first result")
        if is_recorded:
            first = summary(read_lines(folder / "findings.jsonl"), read_lines(folder / "fixes.jsonl"))
            print(f"round {name}, first: {first}", flush=True)
        if not options.clones:
            continue
        findings, fixes = today(folder, options.clones)
        if options.record:
            write_lines(folder / "findings.jsonl", findings)
            write_lines(folder / "fixes.jsonl", fixes)
            commit = subprocess.check_output(["git", "-C", FOLDER, "rev-parse", "--short", "HEAD"], text=True)
            print(f"round {name}: recorded at {commit.strip()}")
        for one in findings:
            if one["label"] != "real":
                place = f"{one['repo']} {one['path']}:{one['line']}"
                print(f"  {one['label'] or 'no label'}: {place} {one['severity']} {one['code']} {one['message']}")
        for fix in fixes:
            if not fix["found"]:
                print(f"  missed: {fix['repo']}@{fix['fix'][:9]} {fix['path']}:{fix['lines'][0]} ({fix['kind']})")
        print(f"round {name}, today: {summary(findings, fixes)}", flush=True)


if __name__ == "__main__":
    main()
