"""`--diff`: a unified diff."""

from __future__ import annotations

import difflib
import re

from devlint.report.style import Style
from devlint.text import UNSAFE, escape

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORKFLOW_COMMAND = re.compile(r"^(\s*):(?=:\w.*::)")
_COLORS = {"+": "green", "-": "red", "@": "cyan"}


def unified(name: str, before: str, after: str, style: Style) -> str:
    lines = []
    for line in difflib.unified_diff(_LINE.findall(before), _LINE.findall(after), name, name):
        content = line.removesuffix("\n")
        ending = "\r\n" if line.endswith("\r\n") else "\n"
        content = content.removesuffix("\r") if ending == "\r\n" else content
        # Tabs and line ends stay, so that the diff of any ordinary file can be applied.
        content = UNSAFE.sub(lambda found: found[0] if found[0] in "\t\f" else escape(found), content)
        content = _WORKFLOW_COMMAND.sub(r"\1\\x3a", content)
        lines.append((style.paint(content, _COLORS[line[0]]) if line[0] in _COLORS else content) + ending)
        if not line.endswith("\n"):
            lines.append("\\ No newline at end of file\n")
    return "".join(lines)
