"""What torch adds to the interpreter's own kinds of value: library names, classes, choices and sequences."""

from __future__ import annotations

from collections.abc import Callable

from devlint.knowledge.torch_api import libraries, operations
from devlint.knowledge.torch_api.names import canonical
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, classes
from devlint.static.interpreter.conditions import FALSE, OPAQUE
from devlint.static.interpreter.heap import Class, Function, Instance, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import CLASSES, Call, Entered, ValueModel, models_class, models_values
from devlint.static.interpreter.values import MISSING, Api, Choice, Value, alternatives, among
from devlint.static.models import relevance, unread
from devlint.static.models.pytorch import (
    contexts,
    devices,
    environment,
    followers,
    functions,
    indexing,
    module_moves,
    modules,
    process,
    stand_ins,
    tensor_methods,
    wrappers,
)
from devlint.static.trace.values import Module, Parameter, Tensor


@models_values(Api)
class _ApiModel(ValueModel[Api]):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        full = f"{self.value.name}.{name}"
        if full == "os.environ":
            return environment.of(m)
        if full in libraries.OPTION_VALUES:
            return m.once(full, lambda: Unknown("option", name))
        return True if full == "typing.TYPE_CHECKING" else Api(canonical(full))

    def call(self, m: Machine, call: Call) -> Value:
        """A function with no model of its own."""
        name = self.value.name
        home, _, last = name.rpartition(".")
        is_operation = last.removesuffix("_") in operations.OPERATIONS and name not in operations.EXCEPTIONS
        if is_operation and home in operations.NAMESPACES:
            return functions.apply(m, last, call)
        if name.partition(".")[0] not in libraries.HARMLESS or name.startswith(libraries.MAY_MOVE):
            return unread.call_named(m, last, call)
        about_devices = name.startswith(("torch.cuda.", "torch.backends.", "torch.accelerator.")) and last[0].islower()
        return Unknown("suspect") if about_devices else followers.of_operation(m, name, call)

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return Api("torchvision.models.any") if self.value.name == "torchvision.models.__dict__" else MISSING


models_class("torch.autograd.Function")(Instance)


def kind_of_instance(m: Machine, cls: Class) -> type[Instance]:
    found = classes.lineage(m, cls)
    derives = any(issubclass(CLASSES.get(name, Instance), Module) for name in found.libraries)
    # A base that cannot be read, under a `forward`, is a module of some framework.
    if derives or (not found.complete and isinstance(classes.find(m, cls, "forward"), Function)):
        return modules.TorchModule
    return Instance


@models_values(Class)
class _ClassModel(ValueModel[Class]):
    def call(self, m: Machine, call: Call) -> Value:
        cls = self.value
        if kind_of_instance(m, cls) is Instance:
            return MISSING
        # Each class is checked by itself, so one under check gets stand-ins for the submodules that can add nothing.
        if m.constructing and not relevance.may_trade_cpu_tensors(m, cls):
            return stand_ins.for_class(m, cls, call)
        if not calls.afford_to_build(m, cls):
            m.note_unfollowed(call.site, "model", f"this run reached its limit, so `{cls.node.name}` was not built")
            return stand_ins.for_class(m, cls, call)
        with process.holding(m, process.BUILDING, process.BUILDING.of(m.process) or call.site):
            return classes.instantiate(m, cls, call, modules.TorchModule)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        """One that it inherits from a library."""
        cls = self.value
        body = classes.find(m, cls, "forward")
        if name == "apply" and "torch.autograd.Function" in classes.lineage(m, cls).libraries and body is not MISSING:
            takes_context = classes.find(m, cls, "setup_context") is MISSING
            return calls.invoke(m, body, call.with_args([Unknown(), *call.args]) if takes_context else call)
        if not libraries.RESTORERS.isdisjoint(f"{base}.{name}" for base in classes.lineage(m, cls).libraries):
            return _restored(m, cls, call)
        return calls.call_unbound(m, name, call) if name == "__init__" else unread.call_named(m, name, call)


def _restored(m: Machine, cls: Class, call: Call) -> Value:
    """A module that is built from saved arguments. Its weights go where the file says, unless the call does."""
    saved = Call(call.site, [], {key: value for key, value in call.keywords.items() if key != "map_location"})
    saved.open_keywords = True
    module = calls.invoke(m, cls, saved)
    on_cpu = devices.parse(m, call.get(1, "map_location")) == devices.HOST
    for one in among(module, Module) if not on_cpu else ():
        module_moves.move(m, one, devices.UNKNOWN_DEVICE, call.site, None)
    return module


@models_values(Choice)
class _ChoiceModel(tensor_methods.TensorModel):
    """A tensor's alternatives go through an operation together, since whether they clash depends on all of them."""

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        if all(isinstance(one, Tensor) for _, one in alternatives(self.value)):
            return super().attribute(m, name, node)
        return self._on_modules(m, name, node, lambda one: attributes.load(m, one, name, node))

    def method(self, m: Machine, name: str, call: Call) -> Value:
        others = [one for _, one in alternatives(self.value) if not isinstance(one, (Tensor, Parameter))]
        has_tensor = len(others) < len(alternatives(self.value))
        if has_tensor and all(one is None or isinstance(one, (Unknown, int, float)) for one in others):
            return super().method(m, name, call)
        node = call.node.func if call.node else None
        return self._on_modules(m, name, node, lambda one: calls.call_method(m, one, name, call))

    def call(self, m: Machine, call: Call) -> Value:
        """A table may hold losses beside models. Only some have weights, and which a key picks is not known."""
        found = [(when, one) for when, one in alternatives(self.value) if isinstance(one, Class)]
        is_looked_up = len(found) > 1 and all(m.logic.for_all(when, OPAQUE) == FALSE for when, _ in found)
        if is_looked_up and len({stand_ins.builds_layers(m, cls) for _, cls in found}) > 1:
            return unread.call_named(m, "", call)
        return MISSING

    def _on_modules(self, m: Machine, name: str, node: ir.Expr | None, act: Callable[[Value], Value]) -> Value:
        if not any(isinstance(one, Module) for _, one in alternatives(self.value)):
            return MISSING
        wrappers.note_read(m, self.value, name, node)
        with process.holding(m, wrappers.JUDGED, node):
            return m.each(self.value, act)

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return indexing.load(m, self.value, key, node) if node and indexing.applies(self.value, key) else MISSING

    def enter(self, m: Machine, node: ir.Expr) -> Entered | None:
        return contexts.enter_device(m, self.value, node) or contexts.enter(m, node)


@models_values(Seq)
class _SeqModel(ValueModel[Seq]):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        """The parts of what `max` and its kin return."""
        is_part = name in ("values", "indices") and self.value.kind == "tuple"
        return m.one_of(self.value.contents[0]) if is_part else MISSING

    def enter(self, m: Machine, node: ir.Expr) -> Entered:
        """A `@contextmanager`, whose second half may wait for the GPU."""
        return contexts.enter(m, node) or (Unknown(), lambda: process.synchronise(m))
