"""What names mean at a fix's place, by the imports that are in scope."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static import ir
from devlint.static.fixes.structure import blocks, writes
from devlint.static.fixes.target import Target


def spelling(target: Target, qualified: str) -> str | None:
    """The shortest way to write this name at the target."""
    spellings = [
        name + qualified.removeprefix(imported)
        for name, imported in _meanings(target).items()
        if f"{qualified}.".startswith(f"{imported}.")
    ]
    return min(spellings, key=len, default=None)


def meaning(target: Target, written: str) -> str | None:
    """The qualified form of a dotted name, if it starts with something imported."""
    first, dot, rest = written.partition(".")
    imported = _meanings(target).get(first)
    return imported + dot + rest if imported else None


def _meanings(target: Target) -> dict[str, str]:
    meanings = target.about_file(_global_imports)
    for scope in target.scopes:
        if isinstance(scope, ir.FunctionDef):
            meanings = meanings | dict.fromkeys(scope.local_names, "") | dict(_imports(scope.body))
    return meanings


def _global_imports(module: ir.Module) -> dict[str, str]:
    return {name: imported for name, imported in dict(_imports(module.body)).items() if imported}


def _imports(block: ir.Block) -> Iterator[tuple[str, str]]:
    """Each name that a scope binds, in order, with what it imports: nothing, if it is bound in another way."""
    for statement in block:
        if isinstance(statement, ir.Import):
            for name, alias in statement.names:
                yield (alias, name) if alias else (name.partition(".")[0], name.partition(".")[0])
        elif isinstance(statement, ir.ImportFrom):
            package = "." * statement.level + statement.module
            yield from ((alias or name, f"{package}.{name}") for name, alias in statement.names)
        elif isinstance(statement, ir.FunctionDef | ir.ClassDef):
            yield statement.name, ""
        elif isinstance(statement, ir.Assign):
            yield from ((name, "") for name in writes(statement))
        elif not (isinstance(statement, ir.If) and "TYPE_CHECKING" in repr(statement.test)):
            for inner in blocks(statement):
                yield from _imports(inner)
