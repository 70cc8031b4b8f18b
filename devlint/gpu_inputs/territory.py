"""Whose code a frame is: the package's, its tests', or neither."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Literal

from devlint.live import frames
from devlint.live.frames import Site

Side = Literal["package", "tests", "dynamo", "neither"]

_TEST_PARTS = frozenset(["test", "tests", "testing", "conftest"])


class Territory:
    """A package is known by its modules' names, since its folder may join the path only as the tests are collected."""

    def __init__(self, packages: Sequence[str], root: str) -> None:
        self.packages = list(dict.fromkeys(packages))
        self._root = os.path.join(root, "")
        self.sides: dict[str, Side] = {}  # By file.
        self.test_files: set[str] = set()  # Those that pytest has collected.

    def package_of(self, module: object) -> str | None:
        return next((name for name in self.packages if f"{module}.".startswith(f"{name}.")), None)

    def side_of(self, frame: FrameType) -> Side:
        filename = frame.f_code.co_filename
        if filename not in self.sides:
            self.sides[filename] = self._judge(filename, frame.f_globals.get("__name__"))
            if self.sides[filename] == "package" and frames.author(filename) != "user":
                frames.own_files.add(filename)
                frames.author.cache_clear()
        return self.sides[filename]

    def _judge(self, filename: str, module: object) -> Side:
        if filename.startswith("<"):  # Generated code, such as a dataclass's constructor.
            return "neither"
        if module == "torch._dynamo.eval_frame":
            return "dynamo"
        if (package := self.package_of(module)) is None:
            is_near = filename.startswith(self._root) and frames.author(filename) == "user"
            return "tests" if is_near or filename in self.test_files else "neither"
        return "tests" if self._is_test(filename, str(module).removeprefix(package).split(".")) else "package"

    def _is_test(self, filename: str, parts: Iterable[str]) -> bool:
        return filename in self.test_files or not _TEST_PARTS.isdisjoint(parts)

    def owns(self, sites: Sequence[Site]) -> bool:
        """Whether the innermost of these lines that is no other library's is the package's."""
        sides = (self.sides.get(code.co_filename, "neither") for code, _ in sites)
        return next((side for side in sides if side in ("package", "tests")), None) == "package"

    def roots(self, package: str) -> list[str]:
        """Its folders, or its one file. Empty if nothing has imported it."""
        module = getattr(sys.modules.get(package), "__dict__", {})
        return [os.path.abspath(path) for path in module.get("__path__") or [module.get("__file__")] if path]

    def files(self, root: str) -> Iterator[str]:
        if os.path.isfile(root):
            yield root
        for folder, _, names in os.walk(root):
            for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
                is_test = self._is_test(path, os.path.relpath(path, root).removesuffix(".py").split(os.sep))
                if not is_test and not os.path.basename(path).startswith("test_"):  # It may not have been collected.
                    yield path
