"""Hold the devices that the analysis infers to a case's `# revealed:` marks."""

import ast
import re

from devlint.static.analysis import analyse
from devlint.static.driver.disk import Disk
from devlint.static.driver.workspace import View, Workspace

_MARK = re.compile(r"# revealed:([^#]*)")


def marks(case, file):
    """The devices that each marked row claims."""
    found = {row: _MARK.search(line.text) for row, line in enumerate(case.files[file], 1)}
    return {row: {name.strip() for name in mark[1].split("|")} for row, mark in found.items() if mark}


def values(tree):
    """For each row on which an assignment, a `return` or an expression statement ends, that statement."""
    statements = (
        node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr)
    )
    return {statement.end_lineno: statement for statement in statements if statement.value}


def wrong_devices(case, root):
    """One line for each mark that differs from what is inferred. The case has been written to `root`."""
    return [line for file in case.files if marks(case, file) for line in _wrong_in(case, file, root)]


def _wrong_in(case, file, root):
    view = View(Workspace(Disk(), None))
    inferred = {}
    for site, names in analyse(str((root / file).resolve()), view, with_devices=True).devices:
        place = view.place(site)
        inferred[place.row, place.column, place.end_row, place.end_column] = set(names)

    source = case.source(file)
    statements = values(ast.parse(source))
    for row, claimed in marks(case, file).items():
        if row not in statements:
            yield f"{case.place(file, row)} no value to reveal ends on this line"
        elif (found := inferred.get(_span(statements[row].value, source), {"nothing"})) != claimed:
            yield f"{case.place(file, row)} revealed {' | '.join(sorted(found))}, not {' | '.join(sorted(claimed))}"


def _span(node, source):
    """As devlint counts: characters from 1, where `ast` counts bytes from 0."""
    rows = source.encode().splitlines()

    def column(row, offset):
        return len(rows[row - 1][:offset].decode()) + 1

    start, end = column(node.lineno, node.col_offset), column(node.end_lineno, node.end_col_offset)
    return node.lineno, start, node.end_lineno, end
