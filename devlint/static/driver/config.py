"""Finding and validating `[tool.devlint]`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from devlint.report import COLOR_CHOICES, FORMATS
from devlint.report.errors import UsageError, explained
from devlint.static.driver import selection

Table = dict[str, Any]


def _boolean(value: object) -> None:
    if not isinstance(value, bool):
        raise UsageError("expected true or false")


def _path(value: object) -> None:
    if not isinstance(value, str) or not value or "\0" in value:
        raise UsageError("expected a path, as a string")


def _count(value: object) -> None:
    if type(value) is not int or value < 1:
        raise UsageError("expected a whole number, 1 or more")


def _strings(value: Any) -> None:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError("expected a list of strings")


def _selectors(value: Any) -> None:
    _strings(value)
    for selector in value:
        selection.matching(selector)


def _selectors_by_glob(value: object) -> None:
    if not isinstance(value, dict):
        raise UsageError('expected a table, such as { "tests/*" = ["DVL002"] }')
    for pattern, selectors in value.items():
        with explained(f"for `{pattern}`", UsageError):
            _selectors(selectors)


def _one_of(*choices: str) -> Callable[[object], None]:
    def validate(value: object) -> None:
        if value not in choices:
            raise UsageError(f"expected one of {', '.join(map(json.dumps, choices))}, not {value!a}")

    return validate


KEYS: dict[str, Callable[[Any], None]] = {
    "select": _selectors,
    "extend-select": _selectors,
    "ignore": _selectors,
    "per-file-ignores": _selectors_by_glob,
    "exclude": _strings,
    "extend-exclude": _strings,
    "force-exclude": _boolean,
    "respect-gitignore": _boolean,
    "fail-on": _one_of("error", "warning"),
    "baseline": _path,
    "fix": _boolean,
    "unsafe-fixes": _boolean,
    "output-format": _one_of(*FORMATS),
    "color": _one_of(*COLOR_CHOICES),
    "statistics": _boolean,
    "exit-zero": _boolean,
    "exit-non-zero-on-fix": _boolean,
    "cache-dir": _path,
    "no-cache": _boolean,
    "jobs": _count,
}


def read_project(path: str) -> Table | None:
    """The table in this pyproject.toml, if it exists and has one."""
    if not os.path.isfile(path):
        return None
    text = _read(path)
    # A broken file that is some other tool's business, such as a project template, is not devlint's to reject.
    return _section(_parse(text, path), path) if "devlint" in text else None


def read_named(path: str) -> Table:
    """The file given to --config: one with the table, or one that holds the keys at its top level."""
    document = _parse(_read(path), path)
    table = _section(document, path)
    if table is None and os.path.basename(path) == "pyproject.toml":
        raise UsageError(f"{path}: there is no [tool.devlint] table")
    return _validated(document, path) if table is None else table


def validate_flags(flags: Table) -> None:
    for key, value in flags.items():
        with explained(f"--{key}", UsageError):
            KEYS[key](value)


def _read(path: str) -> str:
    try:
        with explained(f"{path}: cannot be read"), open(path, "rb") as file:
            return file.read().decode("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path}: TOML must be UTF-8, and this file is not") from None


def _parse(text: str, path: str) -> Table:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def _section(document: Table, path: str) -> Table | None:
    tools = document.get("tool")
    if not isinstance(tools, dict) or "devlint" not in tools:
        return None
    if not isinstance(tools["devlint"], dict):
        raise UsageError(f"{path}: `tool.devlint` must be a table")
    return _validated(tools["devlint"], path)


def _validated(table: Table, path: str) -> Table:
    for key, value in table.items():
        if key not in KEYS:
            hint = selection.suggestion(key, KEYS) or f" (the keys are {', '.join(KEYS)})"
            raise UsageError(f"{path}: unknown key `{key}`{hint}")
        with explained(f"{path}: `{key}`", UsageError):
            KEYS[key](value)
    return table
