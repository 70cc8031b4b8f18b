"""Hold `devlint check` against the simulator on generated programs. README.md, beside this file, has the terms."""

import argparse
import ast
import copy
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from devlint.static.driver import check_paths
from tests.property.programs import command_lines, generate
from tests.rules.casebook import without_git
from tests.rules.running import failure

REQUIRED_SHARE = 0.95
_NO_GPU = re.compile(r"No CUDA GPUs|not compiled with CUDA|no NVIDIA driver")


class Verdict(NamedTuple):
    errors: tuple[str, ...]
    failing_run: str  # The first one, in words. Empty if every run passes.

    @property
    def disagreement(self):
        if self.failing_run:
            return None if self.errors else "miss"
        return "false-alarm" if self.errors else None


@without_git()
def judge(source):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "main.py").write_text(source, encoding="utf-8")
        found = check_paths([root])
        errors = tuple(f"{f.code} line {f.place.row}: {f.message}" for f in found if f.severity == "error")
        return Verdict(errors, _failing_run(root, source))


def _failing_run(root, source):
    for gpus in (2, 0):
        for args in command_lines(source):
            error = failure(root, gpus=gpus, args=args)
            # Asking for a GPU on a machine that has none is the user's choice, and no bug of the program's.
            if error and not (gpus == 0 and _NO_GPU.search(error)):
                return f"{gpus} GPUs, {args}: {error.splitlines()[0]}"
    return ""


def minimise(source, kind):
    """Drop statements and unwrap blocks for as long as the same kind of disagreement remains."""
    tree, index = ast.parse(source), 0
    while True:
        edits = len(list(_edits(tree)))
        if index >= edits:
            return ast.unparse(tree) + "\n"
        candidate = copy.deepcopy(tree)
        block, position, replacement = list(_edits(candidate))[index]
        block[position : position + 1] = replacement or ([] if len(block) > 1 else [ast.Pass()])
        if _still_disagrees(ast.unparse(candidate), kind):
            tree = candidate
        else:
            index += 1


def _edits(node):
    """Each possible edit, as a block, a position and what to put there. Uses come before their definitions."""
    for block in (getattr(node, "body", []), getattr(node, "orelse", [])):
        for position, statement in reversed(list(enumerate(block))):
            if not isinstance(statement, ast.Pass | ast.Import | ast.ImportFrom) and not _parses_options(statement):
                yield block, position, []
            if isinstance(statement, ast.If | ast.For):
                yield block, position, statement.body
            yield from _edits(statement)


def _parses_options(statement):
    return isinstance(statement, ast.Assign | ast.Expr) and "parser" in ast.unparse(statement)


def _still_disagrees(source, kind):
    try:
        return not (kind == "false-alarm" and _has_unused_code(source)) and judge(source).disagreement == kind
    except Exception:  # The edit broke the program, most often by removing a definition.
        return False


def _has_unused_code(source):
    functions = [name for name in re.findall(r"^def (\w+)", source, re.MULTILINE) if source.count(f"{name}(") < 2]
    classes = re.findall(r"^class (\w+)", source, re.MULTILINE)
    if "Adagrad" in source and "opt.step()" not in source:
        return True
    return functions or any(f"{name}()" not in source or f"{name.lower()}(" not in source for name in classes)


def tally(verdicts):
    counts = Counter()
    for verdict in verdicts:
        counts["programs"] += 1
        counts["with an error"] += bool(verdict.errors)
        counts["failing"] += bool(verdict.failing_run)
        counts[verdict.disagreement] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write minimised disagreements here")
    parser.add_argument("--save-at-most", type=int, default=20, metavar="N", help="of each kind")
    args = parser.parse_args()
    verdicts, saved = [], Counter()
    for seed in range(args.first_seed, args.first_seed + args.programs):
        verdicts.append(verdict := judge(generate(seed)))
        if kind := verdict.disagreement:
            print(f"seed {seed}: {kind}: {verdict.failing_run or verdict.errors[0]}", flush=True)
            if args.save and saved[kind] < args.save_at_most:
                saved[kind] += 1
                _save(minimise(generate(seed), kind), args.save / f"{kind}-{seed}.py")
    counts = tally(verdicts)
    print(f"{counts['programs']} programs")
    _print_share("with an error that have a failing run", counts["with an error"], counts["false-alarm"])
    _print_share("with a failing run that get an error", counts["failing"], counts["miss"])
    return int(counts["false-alarm"] > 0 or counts["miss"] > (1 - REQUIRED_SHARE) * counts["failing"])


def _save(source, path):
    verdict = judge(source)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{source}# {verdict.failing_run or verdict.errors[0]}\n", encoding="utf-8")


def _print_share(what, total, exceptions):
    print(f"Programs {what}: {total - exceptions} of {total} ({(total - exceptions) / max(total, 1):.1%})")


if __name__ == "__main__":
    sys.exit(main())
