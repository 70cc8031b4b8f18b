"""Whether a list or dict of layers can become a ModuleList or ModuleDict, which accept less and can do less."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static import ir
from devlint.static.fixes.members import Members
from devlint.static.fixes.names import meaning
from devlint.static.fixes.structure import dotted, methods_called, walk, writes
from devlint.static.fixes.target import Target

_LACKED = frozenset({"copy", "count", "get", "index", "popitem", "remove", "reverse", "setdefault", "sort"})
_GROWING = frozenset({"append", "extend", "insert", "update", "pop"})
# A key becomes an attribute of the ModuleDict, so it cannot be one that a module already has.
_RESERVED = frozenset(
    {
        *("apply", "bfloat16", "buffers", "children", "clear", "compile", "cpu", "cuda", "double", "eval", "float"),
        *("forward", "half", "items", "keys", "modules", "parameters", "pop", "to", "train", "training", "type"),
        *("update", "values", "xpu"),
    }
)
_NOT_MODULES = frozenset({"dict", "list", "tuple", "zip", "enumerate", "partial", "int", "float", "str", "len"})


def fits_a_container(target: Target, owner: str, name: str) -> bool:
    statement = target.path[-1].statement
    if not isinstance(statement, ir.Assign | ir.AnnAssign) or statement.value is None:
        return False
    place = target.method_of(owner)
    code = tuple(one.body for one in target.about_file(Members).family(place[0])) if place else target.later
    contents = _Contents(target, list(walk(code)))
    if isinstance(statement.value, ir.Name):
        # The container takes a copy, so it would miss what is added through the old name.
        local = statement.value.name
        if local in writes(target.later) or any(
            receiver == local and method in _GROWING for receiver, method in methods_called(target.later)
        ):
            return False
        if not _Contents(target, list(walk(target.earlier))).fit(local):
            return False
    return contents.are_modules(statement.value) and contents.fit(f"{owner}.{name}")


class _Contents:
    """Judged by how the code is written. A value that could be a module is taken for one."""

    def __init__(self, target: Target, nodes: list[object]) -> None:
        self._target, self._nodes = target, nodes

    def fit(self, name: str) -> bool:
        """Whether all that this code does with the collection would work on a container."""
        return all(all(self._verdicts(node, name)) for node in self._nodes)

    def are_modules(self, value: ir.Expr) -> bool:
        """Of a whole collection."""
        if isinstance(value, ir.Display):
            return value.kind != "set" and all(map(self._is_module, value.items))
        if isinstance(value, ir.DictDisplay):
            return all(key is None or (self._is_key(key) and self._is_module(item)) for key, item in value.items)
        if isinstance(value, ir.Comprehension):
            return value.kind != "set" and self._is_module(value.element) and (not value.key or self._is_key(value.key))
        if isinstance(value, ir.BinOp):
            return all(isinstance(side, ir.Const) or self.are_modules(side) for side in (value.left, value.right))
        if isinstance(value, ir.Call) and dotted(value.func) == "dict":
            return all(key not in _RESERVED and self._is_module(item) for key, item in value.keywords)
        return not isinstance(value, ir.Yield)

    def _verdicts(self, node: object, name: str) -> Iterator[bool]:
        def is_it(value: ir.Expr) -> bool:
            return _is_chain(value) and dotted(value) == name

        if isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute) and is_it(node.func.value):
            method = node.func.attr
            yield method not in _LACKED and (method != "clear" or self._target.hint.text == "ModuleDict")
            if node.args and method in ("append", "insert"):
                yield self._is_module(node.args[-1])
            elif node.args and method in ("extend", "update"):
                yield self.are_modules(node.args[0])
        elif isinstance(node, ir.AugAssign) and is_it(node.target):
            yield node.op == "+" and self.are_modules(node.value)
        elif isinstance(node, ir.BinOp) and (is_it(node.left) or is_it(node.right)):
            yield node.op == "+" and is_it(node.left) and self.are_modules(node.right)
        elif isinstance(node, ir.Assign):
            for part in node.targets:
                if isinstance(part, ir.Subscript) and is_it(part.value):
                    yield self._is_module(node.value)
                    yield self._target.hint.text != "ModuleDict" or self._is_key(part.key)
                elif is_it(part) and isinstance(part, ir.Name):
                    yield self.are_modules(node.value)
                elif is_it(part) and node is not self._target.path[-1].statement:
                    # A plain collection cannot replace a registered one. Another branch's gets its own fix.
                    yield not isinstance(node.value, ir.Display | ir.DictDisplay | ir.Comprehension) or (
                        self._is_in_other_branch(node)
                    )

    def _is_in_other_branch(self, node: ir.Assign) -> bool:
        function = self._target.scopes[-1:]
        on_the_way = (self._target.earlier, self._target.later)
        return any(node is one for one in walk(tuple(function))) and not any(node is one for one in walk(on_the_way))

    def _is_module(self, value: ir.Expr) -> bool:
        if isinstance(value, ir.IfExp):
            return self._is_module(value.body) and self._is_module(value.orelse)
        if isinstance(value, ir.Const):
            return value.value is None
        if isinstance(value, ir.Call):
            return (dotted(value.func) or "").rpartition(".")[2] not in _NOT_MODULES
        if isinstance(value, ir.Name | ir.Attribute):
            written = dotted(value) or ""
            return meaning(self._target, written) is None and written not in self._target.about_file(_definitions)
        return isinstance(value, ir.Subscript | ir.Starred | ir.BoolOp | ir.NamedExpr)

    def _is_key(self, key: ir.Expr) -> bool:
        if isinstance(key, ir.Name):
            loops = (node for node in self._nodes if isinstance(node, ir.For | ir.Clause))
            return all(self._gives_keys(loop, key.name) for loop in loops)
        if isinstance(key, ir.FString):
            return not any(isinstance(part, ir.Const) and "." in str(part.value) for part in key.parts)
        if isinstance(key, ir.Const):
            return isinstance(key.value, str) and "." not in key.value and key.value not in {"", *_RESERVED}
        return not isinstance(key, ir.Display)

    def _gives_keys(self, loop: ir.For | ir.Clause, name: str) -> bool:
        source = loop.iterable
        function = dotted(source.func) if isinstance(source, ir.Call) else None
        if isinstance(loop.target, ir.Display):
            return not (function == "enumerate" and [dotted(item) for item in loop.target.items[:1]] == [name])
        if dotted(loop.target) != name:
            return True
        literals = source.items if isinstance(source, ir.Display) else ()
        return function != "range" and all(isinstance(item, ir.Name) or self._is_key(item) for item in literals)


def _is_chain(value: ir.Expr) -> bool:
    return isinstance(value, ir.Name) or (isinstance(value, ir.Attribute) and _is_chain(value.value))


def _definitions(module: ir.Module) -> set[str]:
    return {statement.name for statement in module.body if isinstance(statement, ir.FunctionDef | ir.ClassDef)}
