"""Renaming a case's names and files, and aliasing its imports, changes no finding, but for the listed exceptions."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rules.casebook import all_cases, read_page

pytest.importorskip("torch")

from tests.rules.renaming import differences, renamed

CASES = all_cases()
_LINES = Path(__file__).with_name("name_exceptions.txt").read_text(encoding="utf-8").splitlines()
EXCEPTIONS = dict(line.split(maxsplit=1) for line in _LINES if line and not line.startswith("#"))

# One of each way to bind or to spell a name.
AWKWARD = """\
## Awkward

`shapes/__init__.py`:

```python
from .boxes import *
```

`shapes/boxes.py`:

```python
import os.path
from dataclasses import dataclass

__all__ = ["Box", "exported"]
exported = 1

@dataclass
class Box:
    width: int
    height: int = 2

    def area(self, times=1) -> "int":
        return self.width * self.height * times * len(os.path.basename("é/ab"))

    def spelt(self):
        return 7
```

```python
import typing
import shapes.boxes
from collections import (
    Counter,
    deque as queue,
)
from shapes import boxes, exported
from shapes.boxes import Box

total = 0

def add(amount: "Counter", *rest, twice=False):
    global total
    total += amount * (2 if twice else 1) + sum(rest)

add(Box(3, height=4).area(times=2), 1, twice=True)
add(**{"amount": shapes.boxes.Box(1).area() + boxes.Box(1).height})
try:
    raise ValueError(len(queue([1, 2])))
except ValueError as error:
    match error.args:
        case [first, *others]:
            print("é", f"{total:>{first}}", others, (lambda step: step + exported)(1), getattr(Box(1), "spelt")())
print(typing.get_type_hints(add), Counter(letter for letter in "aab"))
```
"""


@pytest.mark.parametrize("page", sorted({case.page.stem for case in CASES}))
def test_findings_survive(page, tmp_path):
    faults = []
    for number, case in enumerate(case for case in CASES if case.page.stem == page):
        lines = differences(case, tmp_path / str(number))
        if case.id not in EXCEPTIONS:
            faults += [f"{line}  [{case.id}]" for line in lines]
        elif not lines:
            faults.append(f"{case.id} no longer differs: take it out of name_exceptions.txt")
    assert not faults, "\n".join([*faults, "`python -m tests.rules.renaming ID` shows a renamed case"])


def test_every_exception_is_a_case():
    assert set(EXCEPTIONS) - {case.id for case in CASES} == set()


def test_nearly_every_name_in_the_cases_changes():
    def bound_names(case):
        for file in case.files:
            for node in ast.walk(ast.parse(case.source(file) if file.endswith(".py") else "")):
                match node:
                    case ast.Name(name, ast.Store()) | ast.arg(name) | ast.ClassDef(name) | ast.FunctionDef(name):
                        yield name
                    case ast.alias(_, name) if name:
                        yield name

    names = [name for case in CASES[::5] for name in bound_names(renamed(case))]
    meaningless = [name for name in names if re.fullmatch(r"_*[zZ]q\d+x?", name)]
    assert len(meaningless) > 0.85 * len(names)


def test_a_renamed_program_keeps_its_meaning_and_only_the_names_that_it_needs(tmp_path):
    def output(case, folder):
        case.write(folder)
        return subprocess.run([sys.executable, "-X", "utf8", "main.py"], cwd=folder, stdout=-1, check=True).stdout

    def words(case):
        return set(re.findall(r"\w+", " ".join([*case.files, *map(case.source, case.files)])))

    (tmp_path / "page.md").write_text(AWKWARD, encoding="utf-8")
    (before,) = read_page(tmp_path / "page.md")
    after = renamed(before)
    assert output(after, tmp_path / "after") == output(before, tmp_path / "before")
    gone = "shapes boxes self area times total add rest twice queue error first others step letter"
    assert words(before) - words(after) >= set(gone.split())
    assert re.search(r"import typing as zq\d+\n.*Counter as Zq\d+.*import Box as Boxx", after.source("main.py"), re.S)
