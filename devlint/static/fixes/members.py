"""The classes of one file, and every place where it assigns to an attribute."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from devlint.static import ir
from devlint.static.fixes.structure import blocks, dotted, methods_called, stored, writes


class Store(NamedTuple):
    value: ir.Expr | None  # None where it is unpacked.
    method: ir.FunctionDef | None

    def in_any(self, names: set[str]) -> bool:
        return self.method is not None and self.method.name in names


class Members:
    """Classes are matched by name. A base in another file is not seen."""

    def __init__(self, module: ir.Module) -> None:
        self.stores: defaultdict[str, list[Store]] = defaultdict(list)
        self._by_owner: defaultdict[tuple[str, int | None], list[Store]] = defaultdict(list)
        self._classes: defaultdict[str, list[ir.ClassDef]] = defaultdict(list)
        self._heirs: defaultdict[str, list[ir.ClassDef]] = defaultdict(list)
        self._read(module.body, None, None)

    def stores_by(self, name: str, owners: Iterable[ir.ClassDef | None]) -> list[Store]:
        """Those in these classes' methods. None stands for those on any other object than `self`."""
        return [store for owner in owners for store in self._by_owner.get((name, owner.id if owner else None), ())]

    def lineage(self, start: ir.ClassDef) -> list[ir.ClassDef]:
        """The class and its bases."""
        found = [start]
        for one in found:
            bases = (base for name in _base_names(one) for base in self._classes.get(name, ()))
            found += [base for base in bases if not any(base is seen for seen in found)]
        return found

    def family(self, start: ir.ClassDef) -> list[ir.ClassDef]:
        """The classes whose methods can run on an object that is an instance of this one."""
        found = [start]
        for one in found:
            found += [heir for heir in self._heirs.get(one.name, ()) if not any(heir is seen for seen in found)]
        return found + self.lineage(start)[1:]

    @staticmethod
    def declared(owner: ir.ClassDef) -> set[str]:
        """Its methods, properties and class attributes."""
        return {
            name
            for member in owner.body
            for name in ({member.name} if isinstance(member, ir.FunctionDef) else writes(member))
        }

    @functools.cached_property
    def declared_anywhere(self) -> set[str]:
        return {name for group in self._classes.values() for one in group for name in self.declared(one)}

    @staticmethod
    def called_from(code: Any, classes: list[ir.ClassDef]) -> set[str]:
        """The names of the methods that this code may call, directly or through others of these classes."""
        methods = [member for one in classes for member in one.body if isinstance(member, ir.FunctionDef)]
        called: set[str] = set()
        while new := {name for _, name in methods_called(code)} - called:
            called |= new
            # A class's own `__init__` is not what its `super().__init__()` calls.
            code = tuple(
                method.body
                for method in methods
                if method.name in new and not (method.name == "__init__" and method in classes[0].body)
            )
        return called

    def _read(self, block: ir.Block, owner: ir.ClassDef | None, method: ir.FunctionDef | None) -> None:
        for statement in block:
            if isinstance(statement, ir.ClassDef):
                self._classes[statement.name].append(statement)
                for name in _base_names(statement):
                    self._heirs[name].append(statement)
                self._read(statement.body, statement, None)
            elif isinstance(statement, ir.FunctionDef):
                self._read(statement.body, owner, method or statement)
            elif isinstance(statement, ir.Assign | ir.AnnAssign) and statement.value is not None:
                targets = statement.targets if isinstance(statement, ir.Assign) else (statement.target,)
                this = method.params[0].name if owner and method and method.params else None
                for part in stored(targets):
                    if isinstance(part, ir.Attribute):
                        value = statement.value if any(part is whole for whole in targets) else None
                        holder = owner if dotted(part.value) == this else None
                        self.stores[part.attr].append(store := Store(value, method))
                        self._by_owner[part.attr, holder.id if holder else None].append(store)
            else:
                for inner in blocks(statement):
                    self._read(inner, owner, method)


def _base_names(owner: ir.ClassDef) -> list[str]:
    return [node.name for node in owner.bases if isinstance(node, ir.Name)]
