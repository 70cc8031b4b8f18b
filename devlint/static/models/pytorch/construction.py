"""Build objects of the library classes that are modelled."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers, libraries
from devlint.static.interpreter import classes, containers, syntax, truth
from devlint.static.interpreter.conditions import FALSE, TRUE
from devlint.static.interpreter.heap import CONTENTS, Class, Instance, Module, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import SOME, SOME_TENSOR, Value
from devlint.static.models.pytorch import copies, data, factories, host, optimizers, tensors, wrappers

CHECKS_INPUT = "#checks input"  # On a module that is not read: it has weights, and does not move what it is given.
WHOLE = "#whole"  # On a part of such a module: the module.
_OTHER_CLASSES = frozenset(["torch.autograd.Function", "argparse.ArgumentParser", "torch.optim.Optimizer"])
_WEIGHTED_NAMES = layers.WEIGHTED | {"Parameter"}


def is_module_class(name: str) -> bool:
    return name in libraries.MODULE_BASES or (name.startswith("torch.nn.") and name[9:] in layers.KNOWN)


def is_modelled(name: str) -> bool:
    return (
        is_module_class(name)
        or name in _OTHER_CLASSES
        or name in data.CLASSES
        or (name.startswith("torch.optim.") and name[12:] in layers.OPTIMIZERS)
    )


def build(m: Machine, call: Call) -> Value:
    instance = Instance(m.guard, None, call.name, call.site)
    instance.is_module = is_module_class(call.name)
    initialise(m, instance, call)
    return instance


def initialise(m: Machine, instance: Instance, call: Call) -> None:
    """Do what the constructor of the instance's library class does."""
    name = instance.api.rpartition(".")[2]
    if instance.api.startswith("torch.optim."):
        optimizers.initialise(m, instance, call)
    elif instance.api in data.CLASSES:
        data.initialise(m, instance, call)
    elif not instance.api.startswith("torch.nn."):
        return
    elif "_weight" in call.keywords:
        instance.weights = factories.as_weights(m, call.keywords["_weight"], "parameter")
    elif name in layers.WEIGHTED:
        instance.weights = new_weights(m, call)
    elif name in layers.SWITCHED:
        switches = [call.get(position, keyword, default=on) for keyword, position, on in layers.SWITCHED[name]]
        if not call.open_keywords and any(truth.of(m, switch) == TRUE for switch in switches):
            instance.weights = new_weights(m, call)
    elif name in layers.WEIGHT_FIRST_LOSSES:
        for keyword, position in (("weight", 0), ("pos_weight", None)):
            given = call.get(position, keyword)
            present = m.where(given, lambda one: one is not None)
            if present != FALSE:
                m.write(instance, keyword, m.choose(present, factories.as_weights(m, given, "buffer"), None))
    elif name in layers.STACKS:
        m.write(instance, "layers", copies.deep(m, call.get(0, "encoder_layer", "decoder_layer"), call.site))
    elif name in layers.WRAPPERS:
        wrappers.initialise(m, instance, call)
    elif name in layers.LISTS or name in layers.DICTS:
        instance.cells[CONTENTS] = _contents(m, name, call)


@models("torch.nn.Embedding.from_pretrained")
def _pretrained_embedding(m: Machine, call: Call) -> Value:
    given = Call(call.site, [], {"_weight": call.get(0, "embeddings")})
    given.name = "torch.nn.Embedding"
    return build(m, given)


@models("torch.optim.swa_utils.AveragedModel")
def _averaged(m: Machine, call: Call) -> Value:
    if call.has(1, "device") or not isinstance(model := call.get(0, "model"), Instance):
        return Unknown(role="module")
    averaged = Instance(m.guard, None, "torch.nn.Sequential", call.site)
    averaged.is_module = averaged.open = True
    averaged.cells["module"] = copy = copies.deep(m, model, call.site)
    averaged.cells[CONTENTS] = m.seq([copy])
    return averaged


def _contents(m: Machine, name: str, call: Call) -> Seq | Table:
    first = call.get(0, "modules", "values", "parameters")
    if name in layers.DICTS or (name == "Sequential" and isinstance(first, Table)):
        table = Table(m.guard)
        if first is not None:
            containers.update(m, table, first)
        return table
    if name != "Sequential":
        entries, exact = ((), True) if first is None else containers.elements(m, first, call.site)
        wrapped = (
            (when, factories.as_weights(m, one, "parameter") if tensors.devices_of(one) else one)
            for when, one in entries
        )
        return Seq(m.guard, "list", tuple(wrapped), exact)
    seq = m.seq(call.args)
    if call.open_args:
        containers.extend(m, seq, call.spread_args if call.spread_args is not None else Unknown())
    return seq


def new_weights(m: Machine, call: Call) -> Parameter:
    placing = Call(call.site, [], {key: value for key, value in call.keywords.items() if key == "device"})
    placing.open_keywords = call.open_keywords and not _lacks_device(call.spread)
    return Parameter(m.guard, factories.make(m, placing, SOME, how="layer"))


def _lacks_device(spread: Value) -> bool:
    """An entry's own `**kwargs` could hold a device, but it need not."""
    return isinstance(spread, Unknown) and spread.source == "setting"


def stand_in(m: Machine, api: str, call: Call, checks_input: bool) -> Instance:
    """A module whose code is not read, with its weights where a new layer's would be."""
    module = Instance(m.guard, None, api, call.site)
    module.is_module = module.open = True
    module.weights = new_weights(m, call)
    module.derived[CHECKS_INPUT] = checks_input
    return module


def part_of(whole: Module, name: str = "") -> Unknown | None:
    """A part of a library's model, if that is what `whole` is. It moves with the whole, and the whole with it."""
    if getattr(whole, "api", "#built") != "#built" or CHECKS_INPUT not in whole.derived:
        return None
    part = Unknown(name=name)
    part.weights, part.derived[CHECKS_INPUT] = whole.weights, True
    part.derived[WHOLE] = whole.derived.get(WHOLE, whole)
    return part


def unread_module(m: Machine, cls: Class, call: Call) -> Value:
    summaries = [syntax.summarise(ancestor.node.body) for ancestor in classes.lineage(m, cls).order]
    places_itself = any(summary.moves for summary in summaries)
    has_weights = any(not _WEIGHTED_NAMES.isdisjoint(summary.calls) for summary in summaries)
    module = stand_in(m, "#unread", call, has_weights and not places_itself)
    given = [value for value in call.values() if isinstance(value, Instance) and value.is_module]
    module.cells.update({("#given", position): value for position, value in enumerate(given)})
    handed_device = any(tensors.devices_of(value) or host.is_device(value) for value in call.values())
    if (places_itself or handed_device) and module.weights is not None:
        module.weights = Parameter(m.guard, SOME_TENSOR)
    return module
