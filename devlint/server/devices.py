"""The devices of one file's values, found by position and put into words."""

from __future__ import annotations

import functools
import os

import libcst as cst

from devlint.report.finding import Place, Related
from devlint.server.messages import Described, Location, Rows
from devlint.static import ir
from devlint.static.diagnostic import GpuDefault
from devlint.static.driver.deep import run_deep
from devlint.static.driver.workspace import File, View, Workspace
from devlint.static.interpreter import syntax
from devlint.static.source.numbering import logical_line
from devlint.static.whereabouts import UNKNOWN, Test, When, Whereabout, whereabouts


class Devices:
    def __init__(self, path: str, workspace: Workspace, given: GpuDefault) -> None:
        self._path, self._view = path, View(workspace)
        self._found: dict[int, list[Whereabout]] = {}
        run_deep(functools.partial(self._analyse, given))

    def _analyse(self, given: GpuDefault) -> None:
        if isinstance(file := self._view.load(self._path), File):
            for program in self._view.programs(file):
                self._found |= whereabouts(program, self._view, given)

    def at(self, cursor: Place) -> Described | None:
        """The value that the name under the cursor stands for, or else what calling it gives."""
        if not self._found:
            return None
        locator = self._view.locator(self._path)
        source = locator.source
        if all(cell.number != cursor.cell for cell in source.cells):
            return None
        offset = source.offsets(cursor)[0]
        number = source.line_at(offset)
        hits: list[int] = []
        for node in (node for node in self._found if logical_line(node) == number):
            line = locator.line(node)
            if name := _last_name(line.node(node)):
                start, end = line.span(name)
                hits += [node] if start <= offset < end else []
        hits.sort(key=lambda node: (self._is_unknown(node), isinstance(locator.line(node).node(node), cst.Call)))
        return self._described(hits[0]) if hits else None

    def assigned(self, rows: Rows) -> list[Described]:
        """The names and attributes that these rows assign to, where anything is known of their device."""
        if not self._found:
            return []
        file = self._view.file(self._path)
        targets: list[ir.Expr] = []
        for node in syntax.walk(file.module.body):
            if isinstance(node, ir.Assign | ir.AnnAssign | ir.For):
                # Finding a node's position is slow, and finding its line's is not.
                line = file.source.place(*file.source.scan.lines[logical_line(node.id)])
                if rows.touch(line):
                    targets += syntax.leaves_of(node.targets if isinstance(node, ir.Assign) else [node.target])
        known = sorted(target.id for target in targets if target.id in self._found and not self._is_unknown(target.id))
        return [self._described(node) for node in known]

    def _is_unknown(self, node: int) -> bool:
        return all(one.device == UNKNOWN for one in self._found[node])

    def _described(self, node: int) -> Described:
        locator = self._view.locator(self._path)
        locations = (
            Location(device, self._condition(when), cause and Related(self._view.place(cause.site), cause.message))
            for device, when, cause in self._found[node]
        )
        return Described(locator.source.place(*locator.span(node)), tuple(locations))

    def _condition(self, when: When | None) -> str:
        if when is None or not when.tests:
            return "on some paths" if when else ""
        return "if " + f" {when.joined_by} ".join(map(self._test, when.tests))

    def _test(self, test: Test) -> str:
        if test.site is None:
            return f"the host has {'a' if test.holds else 'no'} GPU"
        locator = self._view.locator(test.site.path)
        start, end = locator.span(test.site.node)
        where = "" if test.site.path == self._path else f" in {os.path.basename(test.site.path)}"
        return f"`{' '.join(locator.source.text[start:end].split())}`{where}{'' if test.holds else ' is false'}"


def _last_name(node: cst.CSTNode) -> cst.Name | None:
    if isinstance(node, cst.Call):
        return _last_name(node.func)
    name = node.attr if isinstance(node, cst.Attribute) else node.name if isinstance(node, cst.Param) else node
    return name if isinstance(name, cst.Name) else None
