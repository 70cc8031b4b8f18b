"""What the constructors of torch's own modules do."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers
from devlint.static.interpreter import calls, containers, truth
from devlint.static.interpreter.conditions import FALSE, TRUE
from devlint.static.interpreter.heap import CONTENTS, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import Api, Value
from devlint.static.models.pytorch import copies, factories
from devlint.static.trace.evidence import about
from devlint.static.trace.values import SOME, Module, Parameter, devices_of


def initialise(m: Machine, instance: Module, call: Call) -> None:
    name = instance.kind
    if call.keywords.get("batch_first") is True:
        instance.cells["batch_first"] = True
    if "_weight" in call.keywords and name:
        about(instance).weights = factories.as_weights(m, call.keywords["_weight"], "parameter")
    elif name in layers.WEIGHTED:
        about(instance).weights = new_weights(m, call)
    elif name in layers.SWITCHED:
        switches = [call.get(position, keyword, default=on) for keyword, position, on in layers.SWITCHED[name]]
        if not call.open_keywords and any(truth.of(m, switch) == TRUE for switch in switches):
            about(instance).weights = new_weights(m, call)
    elif name in layers.WEIGHT_FIRST_LOSSES:
        for keyword, position in (("weight", 0), ("pos_weight", None)):
            given = call.get(position, keyword)
            present = m.where(given, lambda one: one is not None)
            if present != FALSE:
                m.write(instance, keyword, m.choose(present, factories.as_weights(m, given, "buffer"), None))
    elif name in layers.STACKS:
        m.write(instance, "layers", copies.deep(m, call.get(0, "encoder_layer", "decoder_layer"), call.site))
    elif name in layers.LISTS or name in layers.DICTS:
        instance.cells[CONTENTS] = _contents(m, name, call)


@models("torch.nn.Embedding.from_pretrained")
def _pretrained_embedding(m: Machine, call: Call) -> Value:
    given = Call(call.site, [], {"_weight": call.get(0, "embeddings")})
    return calls.invoke(m, Api("torch.nn.Embedding"), given)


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
            (when, factories.as_weights(m, one, "parameter") if devices_of(one) else one) for when, one in entries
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
