"""An audit as HTML."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from devlint.text import harmless, harmless_lines


def as_html(header: Sequence[str], rows: Iterable[Sequence[str]], reports: Iterable[str]) -> str:
    """Users' names stand in `code` and `pre`, where a notebook looks for no formulas."""
    head = "".join(f"<th>{title}</th>" for title in header)
    cells = ("".join(f"<td><code>{html.escape(harmless(cell))}</code></td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    below = "".join(f"<pre>{html.escape(harmless_lines(report))}</pre>" for report in reports)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{below}"
