"""The rules' codes, names and severities. Each rule is defined by its page in rules/."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]

_HEADER = re.compile(
    r"# (?P<code>DVL\d{3}) (?P<name>[a-z0-9-]+)\n\n(?P<summary>.+?)\n\n\*\*Severity:\*\* (?P<severity>error|warning)",
    re.DOTALL,
)


class Rule(NamedTuple):
    code: str
    name: str
    severity: Severity  # The usual one. A page says when a finding gets the other.
    summary: str
    page: str

    @property
    def needs_a_run(self) -> bool:
        """Whether `check` cannot report it."""
        return re.search(r"^\*\*Reported by:\*\* (?!`devlint check`)", self.page, re.MULTILINE) is not None


@functools.cache
def rules() -> dict[str, Rule]:
    """Every rule, by code, in order."""
    package = Path(__file__).parents[1]
    # A wheel carries the pages inside the package; a checkout keeps them beside it.
    folder = package / "rules" if (package / "rules").is_dir() else package.parent / "rules"
    found = [_read(page) for page in sorted(folder.glob("DVL*.md"))]
    if not found:  # With no rule on, every program would pass.
        raise FileNotFoundError(f"devlint's rules are missing from {package}: install it again")
    return {rule.code: rule for rule in found}


def find(code_or_name: str) -> Rule | None:
    """The rule with this code (in either case) or this name."""
    by_code = rules().get(code_or_name.upper())
    return by_code or next((rule for rule in rules().values() if rule.name == code_or_name), None)


def _read(path: Path) -> Rule:
    page = path.read_text(encoding="utf-8")
    header = _HEADER.match(page)
    if header is None:
        raise ValueError(f"{path} must open with '# CODE name', a summary paragraph and '**Severity:** ...'")
    severity: Severity = "error" if header["severity"] == "error" else "warning"
    return Rule(header["code"], header["name"], severity, " ".join(header["summary"].split()), page)
