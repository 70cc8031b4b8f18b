"""Remove one device placement at a time from working code, and count how often `devlint check` notices.

    python benchmarks/mutation.py FOLDER [--labels FILE]

A mutant lacks one `.to(device)`, `.cuda()`, `.cpu()` or `device=`. It is caught if checking the changed file, and the
files that import it, gives a finding that the original did not. FOLDER is copied, and is never changed.

Not every mutant is a bug: the move may be redundant, or a CPU tensor may be legal there. A labels file lists such
mutants, one on each line as `path:row:column:kind  reason`, and the last line of output leaves them out.
"""

from __future__ import annotations

import argparse
import ast
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from devlint.static.driver import check_paths

_NAMES_A_DEVICE = re.compile(r"device|cuda|cpu|gpu|mps|xpu|rank|\bdev\d*\b", re.IGNORECASE)


class Mutant(NamedTuple):
    path: Path  # Relative to the folder.
    row: int
    column: int
    kind: str
    source: bytes

    @property
    def name(self) -> str:
        return f"{self.path.as_posix()}:{self.row}:{self.column}:{self.kind}"


def mutants(path: Path, source: bytes) -> Iterator[Mutant]:
    """The file's mutants. Each keeps the original's line numbers, so that findings can be compared."""
    starts = [0]
    for line in source.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))

    def end_of(node: ast.expr | ast.keyword) -> int:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return starts[node.end_lineno - 1] + node.end_col_offset

    def without(start: int, end: int, kind: str, filler: bytes) -> Mutant:
        row = source.count(b"\n", 0, start) + 1
        changed = source[:start] + filler * source.count(b"\n", start, end) + source[end:]
        return Mutant(path, row, start - starts[row - 1] + 1, kind, changed)

    for call in ast.walk(ast.parse(source)):
        if not isinstance(call, ast.Call):
            continue
        if isinstance(call.func, ast.Attribute) and _is_move(call.func.attr, call):
            dot = source.rindex(b".", 0, end_of(call.func))
            yield without(dot, end_of(call), call.func.attr, b" \\\n")
            continue
        for keyword in call.keywords:
            if keyword.arg == "device":
                comma = re.match(rb"\s*,", source[end_of(keyword) :])
                end = end_of(keyword) + (comma.end() if comma else 0)
                yield without(starts[keyword.lineno - 1] + keyword.col_offset, end, "device", b"\n")


def buffer_mutants(path: Path, source: bytes) -> Iterator[Mutant]:
    """Each `x.register_buffer(name, value)` as a plain attribute of `x`."""
    lines = source.splitlines(keepends=True)
    for statement in ast.walk(ast.parse(source)):
        call = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "register_buffer" and len(call.args) > 1:
            owner, name, value = call.func.value, call.args[0], ast.unparse(call.args[1])
            is_plain = isinstance(name, ast.Constant) and name.value.isidentifier()
            text = f"setattr({ast.unparse(owner)}, {ast.unparse(name)}, {value})"
            text = f"{ast.unparse(owner)}.{name.value} = {value}" if is_plain else text
            first, last = call.lineno - 1, call.end_lineno
            changed = lines[first][: call.col_offset] + text.encode() + b"\n" * (last - first)
            yield Mutant(
                path, call.lineno, call.col_offset + 1, "buffer", b"".join([*lines[:first], changed, *lines[last:]])
            )


def _is_move(method: str, call: ast.Call) -> bool:
    targets = [*call.args[:1], *(keyword for keyword in call.keywords if keyword.arg == "device")]
    return method in ("cuda", "cpu") or (
        method == "to" and any(_NAMES_A_DEVICE.search(ast.unparse(t)) for t in targets)
    )


def affected_by(path: Path, imports: dict[Path, set[str]]) -> list[Path]:
    """The file and those that may import it, directly or not. Going by the last name alone only adds files."""
    found = [path]
    for known in found:
        name = known.parent.name if known.name == "__init__.py" else known.stem
        found += [other for other, names in imports.items() if name in names and other not in found]
    return found


def _imported_names(tree: ast.AST) -> set[str]:
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    return {word for statement in statements for word in re.findall(r"\w+", ast.unparse(statement))}


def findings(paths: list[Path]) -> Counter[tuple[str, str, str, int]]:
    return Counter((f.code, f.severity, f.place.path, f.place.row) for f in check_paths(paths, merge=False))


def run(folder: Path) -> Iterator[tuple[Mutant, list[str]]]:
    """Each mutant, with the codes of the findings that it gains."""
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary) / folder.resolve().name
        imports = _copy_sources(folder, root)
        for path in imports:
            original = path.read_bytes()
            variants = sorted(mutants(path.relative_to(root), original))
            checked = affected_by(path, imports)
            before = findings(checked) if variants else Counter()
            for mutant in variants:
                path.write_bytes(mutant.source)
                yield mutant, sorted({code for code, *_ in findings(checked) - before if code < "DVL900"})
            path.write_bytes(original)


def _copy_sources(folder: Path, root: Path) -> dict[Path, set[str]]:
    """Copy the Python files, and return the names that each one imports. One that does not parse is not mutated."""
    imports = {}
    for source in sorted([*folder.rglob("*.py"), *folder.rglob("pyproject.toml")]):
        relative = source.relative_to(folder)
        if any(part.startswith(".") or part == "site-packages" for part in relative.parts):
            continue
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, root / relative)
        if source.suffix == ".py":
            try:
                imports[root / relative] = _imported_names(ast.parse(source.read_bytes()))
            except (SyntaxError, ValueError) as error:
                print(f"skipped {relative}: {error}")
    return imports


def read_labels(path: Path) -> set[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return {line.split()[0] for line in lines if line.strip() and not line.startswith("#")}


def share(results: list[bool]) -> str:
    return f"{sum(results)} of {len(results)} ({sum(results) / max(len(results), 1):.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the mutants that are harmless")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the caught mutants too")
    args = parser.parse_args()
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    if args.labels and not args.labels.is_file():
        parser.error(f"{args.labels} is not a file")
    harmless = read_labels(args.labels) if args.labels else set()

    caught = {}
    for mutant, codes in run(args.folder):
        caught[mutant.name] = bool(codes)
        # A finding on a harmless mutant may be a false alarm, so it is always shown.
        if args.verbose or bool(codes) == (mutant.name in harmless):
            line = (args.folder / mutant.path).read_text(errors="replace").splitlines()[mutant.row - 1].strip()
            label = " (labelled harmless)" if mutant.name in harmless else ""
            print(f"{' '.join(codes) or 'survived'}{label}  {mutant.name}  {line}", flush=True)

    for stale in sorted(harmless - set(caught)):
        print(f"the label {stale} matches no mutant")
    print(f"Caught, of all mutants: {share(list(caught.values()))}")
    if args.labels:
        print(f"Caught, of the harmless ones: {share([caught[name] for name in caught if name in harmless])}")
        print(f"Caught, of the real bugs: {share([caught[name] for name in caught if name not in harmless])}")


if __name__ == "__main__":
    main()
