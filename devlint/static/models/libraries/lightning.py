"""Lightning: the order of its hooks, and where the module and the batch are in each."""

from __future__ import annotations

from collections.abc import Sequence

from devlint.knowledge.torch_api import lightning
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes, containers, escapes
from devlint.static.interpreter.heap import PLAIN, Handle, Instance, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models, models_class
from devlint.static.interpreter.values import MISSING, Method, Value, alternatives, among
from devlint.static.models.libraries import frameworks
from devlint.static.models.pytorch import devices, module_moves, modules, process, ranks, stand_ins, weights
from devlint.static.trace.values import Module

_UNMOVED = Slot(False)  # Nothing unseen can have moved it since it was built.
_ANNOUNCED = Slot[Value](None)  # What `device` says while the move is still to come.
_HOOKS = frozenset(
    [
        "prepare_data",
        *lightning.BEFORE_MOVE,
        *lightning.AFTER_MOVE,
        *(hook for loop in lightning.LOOPS.values() for hook in loop),
    ]
)
_CALLBACK_HOOKS = frozenset(hook for hook in _HOOKS if hook.startswith("on_") or hook in ("setup", "teardown"))


class _WithHelpers(modules.ModuleWithDevice):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        if name in lightning.HARMLESS_METHODS or name in ("freeze", "unfreeze", "all_gather"):
            return Method(self, name)
        if name == "device" and (announced := _ANNOUNCED.of(self)) is not None:
            return announced
        if name == "device" and weights.PLACED not in self.cells:
            is_being_built = m.frame.receiver is self and any(one.node.name == "__init__" for one in m.active)
            if is_being_built or _UNMOVED.of(self):
                return process.DEFAULT
        return super().attribute(m, name, node)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__":
            _UNMOVED.set(m, self, True)
        ranks.note_method(m, self, name, call)
        if name == "all_gather":
            ranks.note_call(m, name, call, 1)
            return frameworks.sent(m, call.get(0, "data"), self.attribute(m, "device", None), call.site)
        if name in lightning.HARMLESS_METHODS or name in ("freeze", "unfreeze"):
            return Unknown()
        return super().method(m, name, call)

    def escape(self, m: Machine, site: Site | None) -> bool:
        _UNMOVED.set(m, self, False)
        return super().escape(m, site)


@models_class("lightning.LightningModule")
class _LightningModule(_WithHelpers, frameworks.Driven):
    hooks = _HOOKS

    def drive(self, m: Machine, site: Site) -> None:
        if loops := _loops_left(m, self):
            _run(m, self, (), loops, frameworks.device_of("Lightning", supposed=True), site)


class _SomeModule(_WithHelpers, stand_ins.StandIn):
    """The module that a callback gets, where no line in sight says which."""

    takes_tensors = False


@models_class("lightning.Callback")
class _Callback(frameworks.Driven):
    hooks = _CALLBACK_HOOKS

    def drive(self, m: Machine, site: Site) -> None:
        if loops := _loops_left(m, self):
            module = _SomeModule(m, Call(site, []))
            target = frameworks.device_of("Lightning", supposed=True)
            _run(m, module, [self], loops, target, site)


def _loops_left(m: Machine, owner: Instance) -> dict[str, Value]:
    """Those that no trainer in sight has run this class through. Their loaders are not known."""
    return {loop: None for loop in lightning.LOOPS if (owner.cls, loop) not in m.program.driven}


def _run(
    m: Machine, module: Module, callbacks: Sequence[Instance], loaders: dict[str, Value], target: Value, site: Site
) -> None:
    """Run these loops, each on its loader if that is known."""
    own = frameworks.Hooks(m, module, site)
    ranks.note_launcher(m, trainer := Unknown())
    others = [frameworks.Hooks(m, callback, site, (trainer, module)) for callback in callbacks]

    def run(hook: str, *args: Value) -> Value:
        for other in others if hook in _CALLBACK_HOOKS else ():
            other.run(hook, args)
        return own.run(hook, args)

    run("prepare_data")
    announced = [one for one in weights.tree(module) if isinstance(one, _WithHelpers)]
    for one in announced:
        _ANNOUNCED.set(m, one, target)
    for hook in lightning.BEFORE_MOVE:
        run(hook, Unknown("option", "stage", PLAIN))
    for one in announced:
        _ANNOUNCED.set(m, one, None)
    frameworks.place(m, module, target, site)
    for loop, loader in loaders.items():
        batch: Value = None
        output: Value = Unknown()
        for hook in lightning.LOOPS[loop]:
            if hook.endswith("_batch_start"):
                batch = _batch(m, own, loader, target, site)
            if hook.endswith(("_batch_start", "_step")):
                result = run(hook, batch)
                output = result if hook.endswith("_step") and result is not MISSING else output
            elif hook.endswith("_batch_end"):
                run(hook, output, batch)
            elif hook.endswith("_epoch_end") and not hook.startswith("on_"):
                run(hook, m.seq([output], exact=False))
            else:
                run(hook)
    module_moves.move(m, module, devices.HOST, site, None)
    for hook in lightning.AFTER_MOVE:
        run(hook)


def _batch(m: Machine, own: frameworks.Hooks, loader: Value, target: Value, site: Site) -> Value:
    if classes.method_of(m, own.owner, "transfer_batch_to_device") or loader is MISSING:
        return Unknown()
    if classes.method_of(m, own.owner, "on_before_batch_transfer"):
        loader = None
    batch = frameworks.batch_from(m, loader, target, site)
    changed = own.run("on_after_batch_transfer", [batch])
    return batch if changed is MISSING else changed


class _Trainer(Handle):
    target: Value = None
    callbacks: Value = None

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return Method(self, name) if name in lightning.COMMANDS else ranks.attribute(m, self, name)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        process.forget_current_gpu(m)
        module, data = call.get(0, "model"), call.get(None, "datamodule") or call.get(1)
        if not isinstance(module, _LightningModule):
            return calls.unfollowed(m, call)
        loaders: dict[str, Value] = {
            loop: call.get(position, f"{prefix}dataloaders")
            for position, (loop, prefix) in enumerate(lightning.COMMANDS[name].items(), 1)
        }
        if any(classes.method_of(m, one, hook) for one in among(data, Instance) for hook in lightning.TRANSFERS):
            loaders = dict.fromkeys(loaders, MISSING)
        given = containers.elements(m, self.callbacks, call.site)[0]
        callbacks = [one for _, value in ((0, self.callbacks), *given) for one in among(value, _Callback)]
        m.program.driven.update((one.cls, loop) for one in (module, *callbacks) for loop in loaders)
        _run(m, module, callbacks, loaders, self.target, call.site)
        return Unknown()


@models("lightning.Trainer")
def _trainer(m: Machine, call: Call) -> Value:
    trainer, picked = _Trainer(m.guard, call.site), frameworks.device_of("Lightning")
    wanted = "cpu" if call.get(None, "gpus", default=1) in (0, None) else call.get(None, "accelerator")
    trainer.target = m.map(wanted, lambda one: process.DEFAULT if one == "cpu" else picked)
    ranks.note_launcher(m, trainer, call.get(None, "devices") == 1 and not call.has(None, "num_nodes"))
    trainer.callbacks = call.get(None, "callbacks")
    for _, strategy in alternatives(call.get(None, "strategy")):
        escapes.escape(m, strategy, None)
    return trainer
