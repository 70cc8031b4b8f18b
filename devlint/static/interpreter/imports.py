"""Find the project's other files, and get names from them on demand."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, names, packages, stars, statements, syntax
from devlint.static.interpreter.heap import Scope, Slot, Unit, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import CLASSES, FUNCTIONS
from devlint.static.interpreter.values import MISSING, Api, Imported, Missing, Package, Value

_PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg")
_MAX_ANCESTORS = 4  # Above the top package, in search of the project's root.
_MAX_FILES = 400
_REBOUND = Slot(None)  # With a name: the program has assigned to it in some module, so the cache may be out of date.


def run_import(m: Machine, node: ir.Import) -> None:
    for module, alias in node.names:
        bound = module if alias else module.partition(".")[0]
        names.bind(m, alias or bound, _soon(m, Imported(m.frame.unit, bound, 0, None)))


def run_import_from(m: Machine, node: ir.ImportFrom) -> None:
    unit = m.frame.unit
    for name, alias in node.names:
        if name != "*":
            names.bind(m, alias or name, _soon(m, Imported(unit, node.module, node.level, name)))
        elif not unit.lazy:
            unit.stars.append((node.module, node.level))


def _soon(m: Machine, imported: Imported) -> Value:
    """Resolve at once what needs no look at the disk."""
    modelled = not imported.level and imported.module.partition(".")[0] in m.domain.never_read
    return resolve(m, imported) if modelled else imported


def resolve(m: Machine, value: Value) -> Value:
    if not isinstance(value, Imported):
        return value
    home = _find(m, value.importer, value.module, value.level)
    if value.name is None:
        return home
    if (_REBOUND, value.name) in m.process.cells and isinstance(home, Package):
        unit = _unit(m, home.path)
        if unit is not None and not isinstance(rebound := m.read(unit, value.name), Imported | Missing):
            return rebound
    if value in m.memo:  # None in a cycle of imports.
        return MISSING if m.memo[value] is None else m.narrow(m.memo[value])
    m.memo[value] = None
    found = attributes.load(m, home, value.name, None)
    m.memo[value] = found = Unknown(name=value.name) if found is MISSING else found
    return found


def _find(m: Machine, importer: Unit, module: str, level: int) -> Value:
    key, parts = ("module", importer.path, module, level), module.split(".") if module else []
    return m.once(key, lambda: _search(m, os.path.dirname(importer.path), parts, level))


def _search(m: Machine, folder: str, parts: list[str], level: int) -> Value:
    if level:
        folder = packages.above(folder, level - 1)
        inside = packages.full_name(m.program.sources, folder)
        if inside[0] in m.domain.never_read:
            return library(m, inside + parts)
        return packages.descend(m.program.sources, packages.at(m.program.sources, folder), parts) or Unknown()
    if not packages.is_library(parts[0], m.domain.never_read):
        roots = m.once(("roots", folder), lambda: _roots(m, folder))
        found = (packages.descend(m.program.sources, Package(None, root), parts) for root in roots)
        # As in Python, a folder without `__init__.py` counts only if nothing else has the name.
        namespace = None
        for package in found:
            if package is not None and package.path is not None:
                return package
            namespace = namespace or package
        if namespace is not None and parts[0] not in m.domain.libraries:
            return namespace
    return library(m, parts)


def library(m: Machine, parts: list[str]) -> Value:
    value: Value = Api(parts[0])
    for part in parts[1:]:
        value = attributes.load(m, value, part, None)
    return value


def _roots(m: Machine, folder: str) -> list[str]:
    script = os.path.dirname(m.checked.path)
    roots = [packages.top(m.program.sources, folder), packages.top(m.program.sources, script)]
    current = roots[0]
    if (target := m.program.sources.target(m.checked.path)) != m.checked.path:
        # Python finds a script's imports beside the file that a link leads to. A package's module is seldom a script.
        roots.insert(0 if roots[1] == script else 2, os.path.dirname(target))
    for _ in range(_MAX_ANCESTORS):
        parent = os.path.dirname(current)
        roots += [current, packages.join(current, "src")]
        marked = any(m.program.sources.is_file(packages.join(current, marker)) for marker in _PROJECT_MARKERS)
        if marked or m.program.sources.is_dir(packages.join(current, ".git")) or parent == os.path.dirname(parent):
            break
        current = parent
    roots += [os.path.join(root, added) for added in _added_to_path(m.checked.module) for root in roots]
    # Last, since a file in a package is seldom run as a script.
    roots.append(folder)
    return [root for root in dict.fromkeys(roots) if root == folder or m.program.sources.is_dir(root)]


def _added_to_path(module: ir.Module) -> Iterator[str]:
    """The folders that a script puts on `sys.path`, each by the names in it and without the way up to it."""
    calls = [one.value for one in module.body if isinstance(one, ir.ExprStmt) and isinstance(one.value, ir.Call)]
    calls = [call for call in calls if syntax.last_name(call) in ("insert", "append")]
    aliases = _named_by(module) if calls else {}
    for call in calls:
        first, _, rest = syntax.dotted(call.func).partition(".")
        if f"{aliases.get(first, first)}.{rest}" in ("sys.path.insert", "sys.path.append"):
            constants = [node for node in syntax.walk(call.args) if isinstance(node, ir.Const)]
            texts = [node.value for node in reversed(constants) if isinstance(node.value, str)]
            parts = [part for text in texts for part in text.split("/") if part.strip(".")]
            if parts and all(part.isprintable() for part in parts):
                yield os.path.join(*parts)


def _named_by(module: ir.Module) -> dict[str, str]:
    """The full name of each thing that a file imports outside its functions and classes, by its name there."""
    steps: list[ir.Stmt | ir.Handler] = [
        step for step in module.body if isinstance(step, (ir.Import, ir.ImportFrom, ir.If, ir.Try))
    ]
    found = {}
    while steps:
        node = steps.pop()
        for block in ("body", "handlers", "orelse", "finalbody"):
            steps += getattr(node, block, ())
        if isinstance(node, (ir.Import, ir.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ir.ImportFrom) else ""
            found.update({alias or (prefix if name == "*" else name): prefix + name for name, alias in node.names})
    return found


def any_of(m: Machine, unit: Unit, packages: frozenset[str]) -> bool:
    """Whether a file imports from one of these packages."""
    prefixes = tuple(f"{package}." for package in packages)
    return m.once(
        (unit, packages), lambda: any(f"{one}.".startswith(prefixes) for one in _named_by(unit.module).values())
    )


def _unit(m: Machine, path: str | None) -> Unit | None:
    if path is not None and path not in m.program.units and len(m.program.units) < _MAX_FILES:
        module = m.program.sources.module(path)
        m.program.units[path] = None if module is None else Unit(path, module, lazy=True)
    return None if path is None else m.program.units.get(path)


def member(m: Machine, package: Package, name: str) -> Value:
    unit = _unit(m, package.path)
    value = MISSING if unit is None else global_of(m, unit, name, with_stars=False)
    value = m.map(m.narrow(value), lambda one: resolve(m, one))
    if value is MISSING:
        value = packages.descend(m.program.sources, package, [name]) or MISSING
    if value is MISSING and unit is not None:
        value = m.map(m.narrow(_from_stars(m, unit, name)), lambda one: resolve(m, one))
    return value


def store(m: Machine, package: Package, name: str, value: Value) -> None:
    if (unit := _unit(m, package.path)) is not None:
        global_of(m, unit, name)
        m.write(unit, name, value)
        m.set(m.process, (_REBOUND, name), True)


def global_of(m: Machine, unit: Unit, name: str, with_stars: bool = True) -> Value:
    if unit.lazy and name not in unit.looked_up:
        unit.looked_up.add(name)
        index = index_of(unit.module)
        unit.stars = index.stars
        for position in index.statements.get(name, ()):
            if position not in unit.started:
                unit.started.add(position)
                _run_at_import(m, unit, unit.module.body[position])
        if name in index.reassigned and name in unit.cells:
            unit.cells[name] = Unknown(name=name)
    value: Value = unit.cells.get(name, MISSING)
    return _from_stars(m, unit, name) if value is MISSING and with_stars and unit.stars else value


def _from_stars(m: Machine, unit: Unit, name: str) -> Value:
    key = ("star", unit.path, name)
    if key not in m.memo:
        m.memo[key] = MISSING
        for module, level in () if name in vars(sys.modules["builtins"]) else stars.candidates(m, unit, name):
            home = _find(m, unit, module, level)
            if isinstance(home, Package) and (other := _unit(m, home.path)) is not None:
                m.memo[key] = global_of(m, other, name)
            elif is_modelled(home, name):
                m.memo[key] = attributes.load(m, home, name, None)
            if m.memo[key] is not MISSING:
                break
    found: Value = m.memo[key]
    return found


def is_modelled(home: Value, name: str) -> bool:
    return isinstance(home, Api) and ((full := f"{home.name}.{name}") in FUNCTIONS or full in CLASSES)


def _run_at_import(m: Machine, unit: Unit, statement: ir.Stmt) -> None:
    """Run one statement of another file as if it had run before anything here."""
    importer = Machine(m.program, 0, m.budget, Scope())
    importer.process.cells.update(m.program.at_start)
    importer.frame, importer.calls, importer.quiet = unit, m.calls, 1
    statements.run(importer, (statement,))


def run_by(m: Machine, importer: Unit, limit: int) -> list[Unit] | None:
    """The project's files that this one imports, and those that its packages import. None if there are too many."""
    found: dict[str, Unit | None] = {}
    pending = [importer]
    while pending:
        unit, paths = pending.pop(), []
        for step in unit.module.body:
            if isinstance(step, ir.Import):
                paths += [_find(m, unit, module, 0) for module, _ in step.names]
            elif isinstance(step, ir.ImportFrom) and isinstance(
                home := _find(m, unit, step.module, step.level), Package
            ):
                paths += [home, *(packages.descend(m.program.sources, home, [name]) for name, _ in step.names)]
                paths += [] if step.level else [_find(m, unit, step.module.partition(".")[0], 0)]
            if len({one for one in paths if isinstance(one, Package) and one.path}) > limit:
                return None  # At once, or each user of a large package would look for all its files.
        new = {one.path: None for one in paths if isinstance(one, Package) and one.path and one.path not in found}
        if len(found) + len(new) > limit:
            return None
        for path in new:
            found[path] = other = _unit(m, path)
            if other is not None and os.path.basename(path) == "__init__.py":
                pending.append(other)
    return [unit for unit in found.values() if unit is not None and unit.lazy]


def first_call_at_import(m: Machine, function: str) -> Site | None:
    """Where a file that the checked one has imported so far calls this library function as it is imported."""
    wanted = function.rpartition(".")[2]
    imported = [(one.module, one.level) for one in m.checked.cells.values() if isinstance(one, Imported)]
    for module, level in [*imported, *m.checked.stars]:
        home = _find(m, m.checked, module, level)
        if not isinstance(home, Package) or (unit := _unit(m, home.path)) is None:
            continue
        if wanted not in syntax.summarise(unit.module.body).calls:
            continue
        steps = (one for step in unit.module.body for one in (step.body if isinstance(step, ir.ClassDef) else (step,)))
        simple = tuple(step for step in steps if isinstance(step, (ir.Assign, ir.AnnAssign)))
        tests = tuple(step.test for step in unit.module.body if isinstance(step, ir.If))
        for node in syntax.walk(simple + tests):
            named = isinstance(node, ir.Call) and syntax.last_name(node.func) == wanted
            if named and names.referent(m, node.func, unit) == Api(function):
                return Site(unit.path, node.id)
    return None


class Index(NamedTuple):
    statements: dict[str, list[int]]  # The top-level statements that bind or may change each name.
    stars: list[tuple[str, int]]
    reassigned: frozenset[str]  # By a function, through `global`.


# Keyed by identity. Each value keeps its module alive, so that the key is not reused.
_indexes: dict[int, tuple[ir.Module, Index]] = {}
_MAX_INDEXES = 600


def forget(module: ir.Module) -> None:
    """Let go of a file that has been replaced. A server would otherwise keep hundreds of its versions."""
    _indexes.pop(id(module), None)
    syntax.forget(module.body)


def index_of(module: ir.Module) -> Index:
    if id(module) in _indexes:
        return _indexes[id(module)][1]
    found: dict[str, list[int]] = {}
    stars: list[tuple[str, int]] = []
    reassigned: set[str] = set()

    def scan(statement: ir.Stmt, position: int) -> None:
        bound: list[str] = []
        if isinstance(statement, (ir.FunctionDef, ir.ClassDef)):
            bound = [statement.name]
            members = statement.body if isinstance(statement, ir.ClassDef) else (statement,)
            reassigned.update(*(one.global_names for one in members if isinstance(one, ir.FunctionDef)))
        elif isinstance(statement, (ir.Import, ir.ImportFrom)):
            bound = [alias or name.partition(".")[0] for name, alias in statement.names]
            if isinstance(statement, ir.ImportFrom) and bound == ["*"]:
                stars.append((statement.module, statement.level))
        elif isinstance(statement, (ir.Assign, ir.AnnAssign, ir.AugAssign)):
            targets = statement.targets if isinstance(statement, ir.Assign) else (statement.target,)
            bound = [_root(target) for target in syntax.leaves_of(targets)]
        elif isinstance(statement, ir.ExprStmt) and isinstance(call := statement.value, ir.Call):
            bound = [_root(call.func)] if isinstance(call.func, ir.Attribute) else list(map(_root, call.args))
        elif isinstance(statement, (ir.If, ir.For, ir.While, ir.With, ir.Try)) and not is_main(statement):
            blocks = [statement.body, getattr(statement, "orelse", ())]
            blocks += [handler.body for handler in getattr(statement, "handlers", ())]
            for inner in (inner for block in blocks for inner in block):
                scan(inner, position)
        for name in bound:
            found.setdefault(name, []).append(position)

    for position, statement in enumerate(module.body):
        scan(statement, position)
    # Calling a method of a library, as in `random.seed(0)`, does not change what its name means.
    for statement in module.body:
        if isinstance(statement, ir.Import):
            for name, alias in statement.names:
                key = alias or name.partition(".")[0]
                found[key] = [at for at in found[key] if not isinstance(module.body[at], ir.ExprStmt)]
    if len(_indexes) >= _MAX_INDEXES:
        _indexes.clear()
    _indexes[id(module)] = (module, Index(found, stars, frozenset(reassigned)))
    return _indexes[id(module)][1]


def _root(node: ir.Expr) -> str:
    while isinstance(node, (ir.Attribute, ir.Subscript, ir.Call)):
        node = node.func if isinstance(node, ir.Call) else node.value
    return node.name if isinstance(node, ir.Name) else ""


def would_run_on_import(m: Machine) -> bool:
    """Whether the present statement also runs when the checked file is not the script."""
    latest = m.checked.statement
    started = [step for step in m.checked.module.body if latest is not None and step.id <= latest.id]
    return not m.entry and bool(started) and not is_main(started[-1])


def is_main(statement: ir.Stmt) -> bool:
    test = statement.test if isinstance(statement, ir.If) else None
    return isinstance(test, ir.Compare) and syntax.dotted(test.left) == "__name__"
