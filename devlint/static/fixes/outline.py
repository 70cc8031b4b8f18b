"""One file's IR, indexed: what holds each node, which bindings reach a name, and what an imported name means."""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from devlint.static import ir
from devlint.static.fixes.nodes import children, walk
from devlint.static.interpreter.syntax import dotted

# With these, names can be read and bound unseen.
_REFLECTION = frozenset({"builtins.eval", "builtins.exec", "builtins.globals", "builtins.locals"})
_MAX_BINDINGS = 200  # Of one name. Matching reads with more would take quadratic time.
_SIMPLE = (ir.Assign, ir.AnnAssign, ir.AugAssign, ir.Import, ir.ImportFrom, ir.FunctionDef, ir.ClassDef)


class Binding(NamedTuple):
    name: str
    node: Any  # The target, parameter, definition or import.
    value: ir.Expr | None = None  # If the name is simply given it.
    imported: str = ""


class Outline:
    """Nodes are tuples, which compare by content, so every table here goes by identity."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.by_id: dict[int, Any] = {}
        self.attributes: defaultdict[str, list[ir.Attribute]] = defaultdict(list)
        self.by_type: defaultdict[type, list[Any]] = defaultdict(list)
        self.members: defaultdict[int, set[str]] = defaultdict(set)  # What the body of each class defines.
        self.is_reflective = False
        self.imports: list[Binding] = []
        self.spelt: set[str] = set()  # Attributes that a class body defines, or that `getattr` and its kin name.
        self._parents: dict[int, Any] = {}
        self._extents: dict[int, range] = {}
        self._blocks: dict[int, ir.Block] = {}
        self._repeated: set[int] = set()
        self._stores: dict[int, ir.Expr | None] = {}
        self._bindings: defaultdict[tuple[int, str], list[Binding]] = defaultdict(list)
        self._reads: defaultdict[tuple[int, str], list[ir.Name]] = defaultdict(list)
        self._reaching: dict[int, list[Binding]] = {}
        self._reached: dict[tuple[int, str], list[ir.Name]] = {}
        self._added: list[ir.Name] = []
        self._index(list(walk(module)))

    def parent(self, node: Any) -> Any:
        return self._parents.get(id(node))

    def user(self, node: Any) -> Any:
        """Its parent, or None if it has two, as the middle of `a < b < c` has."""
        return None if id(node) in self._repeated else self.parent(node)

    def around(self, node: Any) -> Iterator[Any]:
        """The node, then each that holds it."""
        while node is not None:
            yield node
            node = self.parent(node)

    def statement(self, node: Any) -> Any:
        return next(one for one in self.around(node) if id(one) in self._blocks)

    def block(self, statement: ir.Stmt) -> ir.Block:
        return self._blocks[id(statement)]

    def scope(self, node: Any) -> Any:
        """The function, class or module in whose body it stands."""
        for one in self.around(node):
            holder = self.parent(one)
            if isinstance(holder, ir.FunctionDef | ir.ClassDef) and id(one) in self._blocks:
                return holder
        return self.module

    def extent(self, node: Any) -> range:
        """The numbers that the node and its parts have, in the order of the file."""
        return self._extents[id(node)]

    def holds(self, outer: Any, node: Any) -> bool:
        return self.extent(node).start in self.extent(outer)

    def leads_to(self, statement: ir.Stmt, node: Any) -> bool:
        """Whether the only way to the node is through this statement."""
        return self.extent(statement).stop <= self.extent(node).start < self.extent(self.block(statement)[-1]).stop

    def loops(self, node: Any) -> list[ir.For | ir.While]:
        return [one for one in self.around(node) if isinstance(one, ir.For | ir.While)]

    def is_store(self, node: ir.Expr) -> bool:
        return id(node) in self._stores

    def stored_value(self, target: ir.Expr) -> ir.Expr | None:
        return self._stores[id(target)]

    def target_of(self, value: ir.Expr) -> ir.Expr | None:
        """The one target that is given exactly this value."""
        holder = self.parent(value)
        statement = self.parent(holder) if isinstance(holder, ir.Display) else holder
        if not isinstance(statement, ir.Assign | ir.AnnAssign):
            return None
        given = [node for node in walk(statement) if self._stores.get(id(node)) is value]
        return given[0] if len(given) == 1 else None

    def name_at(self, name: str, site: ir.Expr) -> ir.Name:
        """A read of this name that a fix would write at the site."""
        self._added.append(added := ir.Name(site.id, name))
        self._parents[id(added)], self._extents[id(added)] = site, self.extent(site)
        return added

    def owner(self, name: str, node: Any) -> Any:
        """The function, comprehension, class or module whose variable this name is, where the node stands."""
        inner, scope = None, self.scope(node)
        for one in self.around(node):
            if isinstance(one, ir.Comprehension) and not self.holds(one.clauses[0].iterable, node):
                if any(dotted(part) == name for clause in one.clauses for part in walk(clause.target)):
                    return one
            # A parameter belongs to its function, but its default is worked out outside.
            elif isinstance(one, ir.FunctionDef) and (id(inner) in self._blocks or isinstance(node, ir.Param)):
                if name in one.global_names:
                    break
                if name in one.local_names:
                    return one
            elif isinstance(one, ir.ClassDef) and one is scope and (id(one), name) in self._bindings:
                return one
            inner = one
        return self.module

    def bindings(self, name: str, node: Any) -> list[Binding]:
        return self._bindings.get((id(self.owner(name, node)), name), [])

    def reaching(self, read: ir.Name) -> list[Binding]:
        """The bindings that may have given this name its value. Empty if that cannot be told."""
        if id(read) not in self._reaching:
            found = self.bindings(read.name, read) if self._is_traceable(read.name, read) else []
            last = self._last_certain(read, found)
            if last is not None:
                found = [one for one in found if one is last or self._may_follow(last, one, read)]
            self._reaching[id(read)] = found
        return self._reaching[id(read)]

    def is_bound(self, read: ir.Name) -> bool:
        """Whether it has a value on every way here. A function may be called from wherever its `def` has run."""
        found = self.reaching(read)
        if any(isinstance(self.statement(one.node), ir.Delete | ir.Try) for one in found):
            return False
        return any(self._is_certain(one, read) for one in found)

    def reads(self, binding: Binding) -> list[ir.Name] | None:
        """Where the value that it binds may be read. None if that cannot be told."""
        if not self._is_traceable(binding.name, binding.node):
            return None
        if (id(binding.node), binding.name) not in self._reached:
            every = self._reads.get((id(self.owner(binding.name, binding.node)), binding.name), [])
            reached = [read for read in every if any(one.node is binding.node for one in self.reaching(read))]
            self._reached[id(binding.node), binding.name] = reached
        return self._reached[id(binding.node), binding.name]

    def meaning(self, node: object) -> str:
        """The qualified name of what is imported or built in, if the name is never anything else."""
        if isinstance(node, ir.Attribute):
            return (owner := self.meaning(node.value)) and f"{owner}.{node.attr}"
        if not isinstance(node, ir.Name):
            return ""
        meanings = {one.imported for one in self.bindings(node.name, node)}
        if not meanings and hasattr(builtins, node.name):
            return f"builtins.{node.name}"
        return meanings.pop() if len(meanings) == 1 else ""

    def is_library(self, node: object) -> bool:
        """Whether it is part of a library that holds no object of the user's, as any other import may."""
        return self.meaning(node).partition(".")[0] in ("torch", "numpy", "math", "os")

    def spelling(self, qualified: str, site: ir.Expr) -> str | None:
        """The shortest way to write this name at the site, with the imports that have certainly run."""
        spellings = []
        for name in {one.name for one in self.imports}:
            read = self.name_at(name, site)
            imported = self.meaning(read)
            is_there = any(self._is_certain(one, read) for one in self.bindings(name, read))
            if is_there and imported and f"{qualified}.".startswith(f"{imported}."):
                spellings.append(name + qualified.removeprefix(imported))
        return min(sorted(spellings), key=len, default=None)

    def _is_traceable(self, name: str, node: Any) -> bool:
        return not self.is_reflective and len(self.bindings(name, node)) <= _MAX_BINDINGS

    def _is_certain(self, binding: Binding, read: ir.Name) -> bool:
        if isinstance(binding.node, ir.Param) or isinstance(self.owner(read.name, read), ir.Comprehension):
            return True
        statement = self.statement(binding.node)
        if isinstance(statement, ir.For) and self.holds(statement.target, binding.node):
            return any(self.holds(inner, read) for inner in statement.body)
        is_simple = isinstance(statement, _SIMPLE) and not isinstance(binding.node, ir.NamedExpr)
        return is_simple and self.leads_to(statement, read)

    def _last_certain(self, read: ir.Name, found: list[Binding]) -> Binding | None:
        """The binding that hides all before it. There is none where another function reads or binds the name."""
        scope = self.scope(read)
        if self.owner(read.name, read) is not scope:
            return None
        if any(self.scope(one.node) is not scope and not isinstance(one.node, ir.Param) for one in found):
            return None
        return next((one for one in reversed(found) if self._is_certain(one, read)), None)

    def _may_follow(self, last: Binding, other: Binding, read: ir.Name) -> bool:
        """Whether `other` can run after `last` and before the read."""
        if any(self.holds(loop, other.node) and not self.holds(loop, last.node) for loop in self.loops(read)):
            return True
        is_assigned_later = self.statement(other.node) is self.statement(read) and self.is_store(other.node)
        is_between = self.extent(last.node).start < self.extent(other.node).start < self.extent(read).start
        return is_between and not is_assigned_later

    def _index(self, nodes: list[Any]) -> None:
        for number, node in reversed(list(enumerate(nodes))):
            parts = list(children(node))
            self._extents[id(node)] = range(number, number + 1 + sum(len(self.extent(part)) for part in parts))
            for part in parts:
                if self._parents.setdefault(id(part), node) is not node:
                    self._repeated.add(id(part))
            if not isinstance(node, ir.IfExp):
                for field in ("body", "orelse", "finalbody"):
                    block = getattr(node, field, ())
                    self._blocks.update({id(statement): block for statement in block})
        for node in nodes:
            self._note_stores(node)
            for binding in self._bound_by(node):
                scope = self.scope(node)
                is_member = isinstance(scope, ir.ClassDef) and not isinstance(node, ir.Param)
                owner = scope if is_member else self.owner(binding.name, node)
                self._bindings[id(owner), binding.name].append(binding)
                if is_member:
                    self.spelt.add(binding.name)
                    self.members[id(scope)].add(binding.name)
                if binding.imported:
                    self.imports.append(binding)
        for node in nodes:
            self._note(node)

    def _note(self, node: Any) -> None:
        if hasattr(node, "id"):
            self.by_id[node.id] = node
        self.by_type[type(node)].append(node)
        if isinstance(node, ir.Attribute):
            self.attributes[node.attr].append(node)
        elif isinstance(node, ir.Call):
            called = self.meaning(node.func)
            self.is_reflective |= called in _REFLECTION or (called == "builtins.vars" and not node.args)
            if dotted(node.func) in ("getattr", "setattr", "hasattr", "delattr"):
                self.spelt.update(str(arg.value) for arg in node.args[1:2] if isinstance(arg, ir.Const))
        elif isinstance(node, ir.Name) and (not self.is_store(node) or isinstance(self.parent(node), ir.AugAssign)):
            self._reads[id(self.owner(node.name, node)), node.name].append(node)

    def _note_stores(self, node: Any) -> None:
        if isinstance(node, ir.Assign | ir.Delete):
            for target in node.targets:
                self._store(target, getattr(node, "value", None))
        elif isinstance(node, ir.AnnAssign) and node.value is not None:
            self._store(node.target, node.value)
        elif isinstance(node, ir.AugAssign | ir.For | ir.Clause):
            self._store(node.target, None)
        elif isinstance(node, ir.With):
            for _, name in node.items:
                if name is not None:
                    self._store(name, None)

    def _store(self, target: ir.Expr, value: ir.Expr | None) -> None:
        if isinstance(target, ir.Starred):
            self._store(target.value, None)
        elif isinstance(target, ir.Display):
            items = value.items if isinstance(value, ir.Display) else ()
            is_starred = any(isinstance(item, ir.Starred) for item in (*items, *target.items))
            pairs_up = len(items) == len(target.items) and not is_starred
            for at, part in enumerate(target.items):
                self._store(part, items[at] if pairs_up else None)
        else:
            self._stores[id(target)] = value

    def _bound_by(self, node: Any) -> Iterator[Binding]:
        if isinstance(node, ir.Name) and self.is_store(node):
            yield Binding(node.name, node, self.stored_value(node))
        elif isinstance(node, ir.Import):
            for name, alias in node.names:
                package = name.partition(".")[0]
                yield Binding(alias or package, node, imported=name if alias else package)
        elif isinstance(node, ir.ImportFrom):
            for name, alias in node.names:
                yield Binding(alias or name, node, imported=f"{'.' * node.level}{node.module}.{name}")
        elif isinstance(node, ir.Param | ir.FunctionDef | ir.ClassDef | ir.NamedExpr | ir.Handler) and node.name:
            yield Binding(node.name, node)
