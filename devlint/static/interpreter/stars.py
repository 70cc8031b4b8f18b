"""Which of a file's star imports may give a name.

A package that re-exports everything is indexed once, and not searched again for each file that imports from it.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from devlint.static.diagnostic import Sources
from devlint.static.interpreter import imports, packages
from devlint.static.interpreter.heap import Unit
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Package

_FEW = 8  # A plain module's are searched in turn up to here: with an index each, a package's would be repeated.


class _Exports(NamedTuple):
    """Each number is that of a star import, and each list starts with the last."""

    names: dict[str, list[int]]
    libraries: dict[str, list[int]]  # The modules that are never read, and whose names are taken in the same way.
    unsure: list[int]  # They lead to a file that cannot be read, or that depends on which script is run.


def candidates(m: Machine, unit: Unit, name: str) -> list[tuple[str, int]]:
    """In the order in which to try them."""
    if not unit.lazy or len(unit.stars) <= (1 if os.path.basename(unit.path) == "__init__.py" else _FEW):
        return unit.stars[::-1]
    never_read = m.domain.never_read
    exports = m.program.sources.shared(unit.path, lambda sources: _index(sources, unit.path, never_read))
    found = {*exports.names.get(name, ()), *exports.unsure}
    for module, numbers in exports.libraries.items():
        if imports.is_modelled(imports.library(m, module.split(".")), name):
            found.update(numbers)
    return [unit.stars[number] for number in sorted(found, reverse=True)]


def _index(sources: Sources, path: str, never_read: frozenset[str]) -> _Exports:
    exports, seen = _Exports({}, {}, []), {path}

    def follow(importer: str, module: str, level: int, number: int) -> None:
        folder, parts = os.path.dirname(importer), module.split(".") if module else []
        if not level and packages.is_library(parts[0], never_read):
            exports.libraries.setdefault(module, []).append(number)
            return
        start = packages.above(folder, level - 1) if level else packages.top(sources, folder)
        found = packages.descend(sources, packages.at(sources, start) if level else Package(None, start), parts)
        if found is not None and found.path in seen:
            return
        is_read = not level or packages.full_name(sources, start)[0] not in never_read
        if not is_read or found is None or found.path is None or (code := sources.module(found.path)) is None:
            exports.unsure.append(number)
            return
        seen.add(found.path)
        index = imports.index_of(code)
        for name in {*index.statements, *index.reassigned}:
            exports.names.setdefault(name, []).append(number)
        for star in index.stars:
            follow(found.path, *star, number)

    own = sources.module(path)
    for number, star in reversed(list(enumerate(imports.index_of(own).stars if own else ()))):
        follow(path, *star, number)
    return exports
