"""Output. Each format is the `render` of the module named after it, imported when it is used."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from devlint.report.finding import Finding
from devlint.report.style import Style

FORMATS = ("full", "concise", "json", "github", "gitlab", "sarif", "junit")
FOR_PEOPLE = ("full", "concise")  # These end with a summary. The others put nothing else on standard output.
COLOR_CHOICES = ("auto", "always", "never")


def render(output_format: str, findings: Sequence[Finding], style: Style) -> str:
    text: str = importlib.import_module(f"devlint.report.{output_format}").render(findings, style)
    return text
