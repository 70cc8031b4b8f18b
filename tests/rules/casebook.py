"""Read test cases from Markdown. README.md, beside this file, describes the format."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unittest import mock

FOLDER = Path(__file__).parent / "cases"
ENTRY = "main.py"

_FILE_NAME = re.compile(r"`([\w./]+\.\w+)`:$")
_RUN = re.compile(r"<!-- run: (.+?) -->$")
_MARK = re.compile(r"# (error|warning|may warn|on a GPU): (DVL\d{3})")
_FAILING = ("error", "on a GPU")


class Line(NamedTuple):
    text: str
    page_row: int


class Expectation(NamedTuple):
    file: str
    row: int
    severity: str
    code: str
    required: bool
    fails: bool  # When the case is run, with its caller.


@dataclass
class Case:
    page: Path
    title: str
    row: int
    files: dict[str, list[Line]] = field(default_factory=dict)
    caller: str = ""  # Code that exercises a library case under the simulator. `check` never sees it.
    run: list[str] = field(default_factory=list)

    @property
    def id(self):
        return f"{self.page.stem}::{re.sub(r'[^a-z0-9]+', '-', self.title.lower()).strip('-')}"

    @property
    def expectations(self):
        return [
            Expectation(
                name, row, "error" if mark == "error" else "warning", code, mark != "may warn", mark in _FAILING
            )
            for name, lines in self.files.items()
            for row, line in enumerate(lines, 1)
            for mark, code in _MARK.findall(line.text)
        ]

    def source(self, file):
        return "".join(f"{line.text}\n" for line in self.files[file])

    def write(self, root):
        for name in self.files:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(self.source(name), encoding="utf-8")

    def place(self, file, row):
        """Where a line of one of the case's files stands in the Markdown."""
        return f"{self.page.name}:{self.files[file][row - 1].page_row}"


def without_git():
    """A decorator for what checks a generated folder. Asking git what it ignores there costs more than the check."""
    return mock.patch("devlint.static.driver.git.ignored", lambda folder, project: set())


def read_page(page):
    cases, preamble, page_run, file_name = [], [], [], None
    lines = (Line(text, row) for row, text in enumerate(page.read_text(encoding="utf-8").splitlines(), 1))
    for text, row in lines:
        if text.startswith("```"):
            block = list(_until_fence(lines))
            if not cases:
                preamble = block
            elif text == "```python caller":
                cases[-1].caller = "".join(f"{line.text}\n" for line in block)
            elif (file_name or ENTRY) in cases[-1].files:
                raise ValueError(f"{page.name}:{row}: a second {file_name or ENTRY} in one case")
            else:
                cases[-1].files[file_name or ENTRY] = block if file_name else preamble + block
            file_name = None
        elif re.match(r"#{2,} ", text):
            cases.append(Case(page, text.lstrip("# "), row, run=[*page_run]))
        elif named := _FILE_NAME.match(text):
            file_name = named[1]
        elif run := _RUN.match(text):
            (cases[-1].run if cases else page_run).extend(shlex.split(run[1]))
    return [case for case in cases if case.files]


def all_cases():
    return [case for page in sorted(FOLDER.glob("*.md")) for case in read_page(page)]


def _until_fence(lines):
    for line in lines:
        if line.text == "```":
            return
        yield line
