"""A case with its names and files renamed and its imports aliased. Comments stay, and lines keep their numbers.

As a script, it shows the cases whose findings then differ: see README.md.
"""

import ast
import dataclasses
import itertools
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from devlint.static.driver import check_paths
from tests.rules.casebook import ENTRY, all_cases, without_git
from tests.rules.checking import places
from tests.rules.names import Names, dotted, members


def renamed(case):
    """The renamed case. Its files are in the same order."""
    sources = {name: case.source(name) for name in case.files if name.endswith(".py")}
    if ENTRY in sources:
        sources[ENTRY] += case.caller
    trees = {name: ast.parse(source) for name, source in sources.items()}
    names = Names(sources, trees.values())
    files, caller = {}, ""
    for name, lines in case.files.items():
        folders, _, file = name.rpartition("/")
        new_name = "".join(f"{names.module(folder)}/" for folder in folders.split("/") if folder)
        if name not in sources:
            files[new_name + file] = lines
            continue
        texts = _Renamer(names, sources[name], is_entry=name == ENTRY).rewrite(trees[name]).splitlines()
        new_lines = [line._replace(text=text) for line, text in zip(lines, texts, strict=name != ENTRY)]
        files[f"{new_name}{names.module(file.removesuffix('.py'))}.py"] = new_lines
        caller += "".join(f"{text}\n" for text in texts[len(lines) :])
    return dataclasses.replace(case, files=files, caller=caller)


class _Renamer(ast.NodeVisitor):
    """Collects edits to the source's bytes, since a libcst transformer would cost as much as checking."""

    def __init__(self, names, source, is_entry):
        self.names, self.source, self.is_entry = names, source.encode(), is_entry
        self.row_starts = [0, *itertools.accumulate(map(len, self.source.splitlines(keepends=True)))]
        self.edits = {}  # From (start, end) to the new text.
        self.class_members = set()  # Of the class whose body is being visited.
        self.aliased = set()

    def rewrite(self, tree):
        if self.is_entry:  # No other file imports from it, so it can give the program's own names an alias too.
            imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and self.names.is_own(node)]
            self.aliased = {alias.name for node in imports for alias in node.names}
            self.aliased -= set().union(*self.names.parameters.values())
        self.visit(tree)
        result = self.source
        for (start, end), text in sorted(self.edits.items(), reverse=True):
            result = result[:start] + text.encode() + result[end:]
        return result.decode()

    def start(self, node):
        return self.row_starts[node.lineno - 1] + node.col_offset

    def end(self, node):
        return self.row_starts[node.end_lineno - 1] + node.end_col_offset

    def replace(self, old, new, start):
        """The first `old` from `start` on."""
        if new != old:
            word = re.compile(rb"(?<!\w)%s(?!\w)" % re.escape(old.encode()))
            self.edits[word.search(self.source, start).span()] = new

    def variable(self, name):
        return self.names.variable(name) + ("x" if name in self.aliased else "")

    def bound(self, name):
        return self.names.attribute(name) if name in self.class_members else self.variable(name)

    def module(self, path):
        return ".".join(map(self.names.module, path.split(".")))

    def visit_in_scope(self, nodes, class_members):
        outer, self.class_members = self.class_members, class_members
        for node in nodes:
            self.visit(node)
        self.class_members = outer

    def visit_Name(self, node):
        self.replace(node.id, self.bound(node.id), self.start(node))

    def visit_Attribute(self, node):
        first, *rest = dotted(node.value)
        rename = self.names.attribute
        if first in self.names.bound_to_module and self.names.own_modules.issuperset(rest):
            rename = self.names.module if node.attr in self.names.own_modules else self.names.variable
        self.replace(node.attr, rename(node.attr), self.end(node.value))
        self.visit(node.value)

    def visit_Call(self, node):
        for keyword in node.keywords:
            if keyword.arg in self.names.parameters[dotted(node.func)[-1]]:
                self.replace(keyword.arg, self.variable(keyword.arg), self.start(keyword))
        self.generic_visit(node)

    def visit_ClassDef(self, node):
        self.replace(node.name, self.bound(node.name), self.start(node))
        self.visit_in_scope([*node.decorator_list, *node.bases, *node.keywords], self.class_members)
        self.visit_in_scope(node.body, members(node))

    def visit_FunctionDef(self, node):
        self.replace(node.name, self.bound(node.name), self.start(node))
        self.visit_in_scope([*node.decorator_list, node.args], self.class_members)
        self.visit_annotation(node.returns)
        self.visit_in_scope(node.body, set())

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node):
        self.visit(node.args)
        self.visit_in_scope([node.body], set())

    def visit_arg(self, node):
        self.replace(node.arg, self.variable(node.arg), self.start(node))
        self.visit_annotation(node.annotation)

    def visit_AnnAssign(self, node):
        self.visit_in_scope(filter(None, [node.target, node.value]), self.class_members)
        self.visit_annotation(node.annotation)

    def visit_annotation(self, node):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = self.source[self.start(node) : self.end(node)].decode()
            new = re.sub(r"(?<![\w.])\w+", lambda word: self.variable(word[0]), text)
            self.edits[self.start(node), self.end(node)] = new
        elif node is not None:
            self.visit_in_scope([node], set())

    def visit_Global(self, node):
        for name in node.names:
            self.replace(name, self.variable(name), self.start(node))

    visit_Nonlocal = visit_Global

    def visit_ExceptHandler(self, node):
        if node.name:
            self.replace(node.name, self.variable(node.name), self.end(node.type))
        self.generic_visit(node)

    def visit_MatchAs(self, node):
        if node.name:
            self.replace(node.name, self.variable(node.name), self.end(node) - len(node.name.encode()))
        self.generic_visit(node)

    visit_MatchStar = visit_MatchAs

    def visit_Import(self, node):
        for alias in node.names:
            first = alias.name.partition(".")[0]
            rename = self.module if first in self.names.own_modules else str
            if alias.asname or first == alias.name:
                self.rewrite_alias(alias, rename(alias.name))
            else:  # `import a.b` binds `a`.
                text = f"{rename(alias.name)}, {rename(first)} as {self.variable(first)}"
                self.edits[self.start(alias), self.end(alias)] = text

    def visit_ImportFrom(self, node):
        is_own = self.names.is_own(node)
        if is_own and node.module:
            self.replace(node.module, self.module(node.module), self.start(node))
        for alias in node.names:
            if alias.name == "*":
                continue
            rename = self.names.module if alias.name in self.names.own_modules else self.names.variable
            self.rewrite_alias(alias, rename(alias.name) if is_own else alias.name)

    def rewrite_alias(self, alias, imported):
        bound = self.variable(alias.asname or alias.name)
        is_plain = bound == imported and not alias.asname
        self.edits[self.start(alias), self.end(alias)] = imported if is_plain else f"{imported} as {bound}"


@without_git()
def findings(case, folder):
    """Each finding as its severity, code and place in the Markdown, which renaming does not move."""
    root = folder / "program"
    case.write(root)
    found = check_paths([root], merge=False)  # Which of the merged ones leads depends on the order of files.
    return Counter(f"{case.place(*places(one, root)[0])} {one.severity} {one.code}" for one in found)


def differences(case, folder):
    """One line for each finding that renaming loses or gains."""
    before, after = findings(case, folder / "before"), findings(renamed(case), folder / "after")
    return [f"{line} lost" for line in before - after] + [f"{line} gained" for line in after - before]


def main(pattern=""):
    cases = [case for case in all_cases() if re.search(pattern, case.id)]
    differing = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            lines = differences(case, Path(folder))
        if lines:
            differing += 1
            other = renamed(case)
            print(case.id, *lines, *(f"# {name}\n{other.source(name)}" for name in other.files), sep="\n")
    print(f"{differing} of {len(cases)} cases differ")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
