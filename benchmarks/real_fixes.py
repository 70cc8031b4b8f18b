"""How many real device bugs `devlint check` finds in the commit before the one that fixed each.

    python benchmarks/real_fixes.py --clones 'clones/{owner}/{name}'

real_fixes.jsonl lists the commits, with model-labelled lines and kinds. Clone each project yourself, with its history.
A bug is found if a finding, or one of its first three related places, is in those lines, and the commit lowers that
rule's count in the file.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def findings_at(clone: str, commit: str, path: str) -> list[Record]:
    archive = subprocess.check_output(["git", "-C", clone, "archive", "--format=zip", "-0", commit, "*.py"])
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        command = [sys.executable, "-m", "devlint", "check", "--no-cache", "--output-format", "json", path]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"devlint failed on {path} at {commit}: {done.stderr}")
    return json.loads(done.stdout)


def is_within(finding: Record, path: str, first: int, last: int) -> bool:
    places = [finding, *finding["related"][:3]]
    return any(os.path.normpath(at["filename"]) == path and first <= at["location"]["row"] <= last for at in places)


def is_found(fix: Record, clone: str) -> bool:
    before = findings_at(clone, fix["fix"] + "^", fix["path"])
    codes = {finding["code"] for finding in before if is_within(finding, fix["path"], *fix["lines"])}
    if not codes:
        return False
    after = findings_at(clone, fix["fix"], fix["path"])
    cured = Counter(finding["code"] for finding in before) - Counter(finding["code"] for finding in after)
    return not codes.isdisjoint(cured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clones", required=True, metavar="PATTERN")
    clones = parser.parse_args().clones
    fixes = [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text("utf-8").splitlines()]
    missed = 0
    for fix in fixes:
        owner, name = fix["repo"].split("/")
        if not is_found(fix, clones.format(owner=owner, name=name)):
            missed += 1
            print(f"missed {fix['repo']}@{fix['fix'][:9]} {fix['path']}:{fix['lines'][0]} ({fix['kind']})", flush=True)
    print(f"found {len(fixes) - missed} of {len(fixes)}")


if __name__ == "__main__":
    main()
