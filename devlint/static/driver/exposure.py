"""A fix is proved within its file. It is withheld where another file could use what the proof took to be private."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable

from devlint.report.finding import Finding, Fix
from devlint.static.driver.checker import Checker
from devlint.static.driver.importers import Importers
from devlint.static.source.file import Unreadable

_MAX_IMPORTERS = 50  # With more, a fix that needs them all checked is withheld.
_WORD = re.compile(r"\w+")
# After a dot, or quoted for `getattr`. A notebook's JSON puts a backslash before a double quote.
_ATTRIBUTE = re.compile(r"""(?<=\.)\w+|(?<=["'])\w+(?=\\?["'])""")


def without_exposed_fixes(findings: list[Finding], importers: Importers, checker: Checker) -> list[Finding]:
    @functools.cache
    def importers_of(path: str) -> list[str]:
        return importers.all_of([path])

    @functools.cache
    def text_of(path: str) -> str:
        with contextlib.suppress(Unreadable):
            text = checker.disk.read(path).decode(errors="replace")
            return text.replace("\\n", " ").replace("\\t", " ") if path.lower().endswith(".ipynb") else text
        return ""

    @functools.cache
    def names_in(path: str) -> set[str]:
        return {*_WORD.findall(text_of(path)), *(f".{name}" for name in _ATTRIBUTE.findall(text_of(path)))}

    def uses(path: str, names: Iterable[str]) -> bool:
        return any(name.lstrip(".") in text_of(path) and name in names_in(path) for name in names)

    def is_exposed(fix: Fix) -> bool:
        users = importers_of(fix.path)
        if any(uses(user, fix.private) for user in users):
            return True
        attributes = {name for name in fix.private if name.startswith(".")}
        if not attributes or len(users) > _MAX_IMPORTERS:
            return bool(attributes)
        # A helper can be handed an object without importing its class.
        helpers = {path for result in checker.results([fix.path, *users]) for path in result.read.digests}
        return any(uses(helper, attributes) for helper in helpers - {fix.path})

    return [one._replace(fix=None) if one.fix and one.fix.private and is_exposed(one.fix) else one for one in findings]
