"""Call modules."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers, libraries
from devlint.knowledge.torch_api.records import Accepts
from devlint.static import ir
from devlint.static.interpreter import calls, classes, containers, syntax
from devlint.static.interpreter.conditions import FALSE
from devlint.static.interpreter.heap import CONTENTS, Instance, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import CPU, INITIAL, MISSING, SOME, Tensor, Value
from devlint.static.models import unknowns
from devlint.static.models.pytorch import construction, tensors, weights, wrappers
from devlint.static.trace.events import Operand, Running

HOOK = "#forward hook"  # The latest that was registered, if it moves nothing.


def call(m: Machine, module: Instance, arguments: Call) -> Value:
    if "#hooked" in module.cells or "forward" in module.cells:
        return Unknown()
    own = classes.method_of(m, module, "forward")
    outer = m.running
    if outer is None and own is not None and arguments.node is not None:
        m.running = Running(syntax.describe(arguments.node.func), weights.placement(m, module))
    result = built_in(m, module, arguments) if own is None else calls.invoke(m, own, arguments)
    m.running = outer
    if HOOK in module.cells:
        given = Call(arguments.site, [module, m.seq(arguments.args, "tuple"), result])
        m.each(m.read(module, HOOK), lambda hook: None if hook is None else calls.invoke(m, hook, given))
    return result


def built_in(m: Machine, module: Instance, arguments: Call) -> Value:
    name = module.api.rpartition(".")[2]
    if module.weights is not None:
        module.weights.called = True
    if name in layers.WRAPPERS:
        return wrappers.call(m, module, arguments)
    if name == "Sequential":
        return _sequential(m, module, arguments)
    if name in layers.STACKS:
        return calls.invoke(m, m.read(module, "layers", Unknown()), arguments)
    if name in layers.LOSSES:
        return _loss(m, module, name, arguments)
    if name in layers.WEIGHTED or name in layers.SWITCHED or name in layers.STATELESS:
        return _layer(m, module, name, arguments)
    return _unread(m, module, arguments)


@models("torch.utils.checkpoint.checkpoint")
def _checkpoint(m: Machine, arguments: Call) -> Value:
    return calls.invoke(m, arguments.get(0), arguments.with_args(arguments.args[1:], {}))


def _sequential(m: Machine, module: Instance, arguments: Call) -> Value:
    contents = module.cells.get(CONTENTS)
    if isinstance(contents, Table):
        entries = containers.keyed(m, contents, lambda _, value: value)[0]
    else:
        entries = containers.elements(m, contents, arguments.site)[0]
    value, guard = arguments.get(0, "input"), m.guard
    for position, (when, layer) in enumerate(entries):
        m.guard = m.logic.both(guard, when)
        if m.guard != FALSE:
            step = Call(arguments.site, [m.narrow(value)], None, arguments.node)
            step.nodes = arguments.nodes if position == 0 else ()
            value = m.choose(when, call_any(m, m.narrow(layer), step), value)
    m.guard = guard
    return value


def call_any(m: Machine, module: Value, arguments: Call) -> Value:
    """Call something that is known to be a module."""
    return call_unknown(m, module, arguments) if isinstance(module, Unknown) else calls.invoke(m, module, arguments)


def _inputs(m: Machine, arguments: Call, count: int | None, accepts: Accepts = "none") -> list[Operand]:
    given: list[tuple[Value, ir.Expr | None]] = [
        (value, arguments.node_of(at)) for at, value in enumerate(arguments.args)
    ]
    given += [(value, arguments.node_of(None, key)) for key, value in arguments.keywords.items()]
    if given:
        tensors.learn_tensor(given[0][0])
    operands = []
    for value, node in given[:count]:
        is_pair = any(isinstance(one, Seq) for _, one in alternatives(value))  # An LSTM's state.
        parts = containers.unpack(m, value, 2, None) if is_pair else [value]
        operands += [Operand(tensors.view(m, part), node, accepts) for part in parts]
    return operands


def _operation(name: str, arguments: Call) -> str:
    text = syntax.describe(arguments.node.func) if arguments.node is not None else ""
    return f"`{text}`" if text else f"`{name}`"


def _layer(m: Machine, module: Instance, name: str, arguments: Call) -> Value:
    if name == "Identity":
        return arguments.get(0, "input")
    operands = _inputs(m, arguments, None if name in layers.WEIGHTED else 1)
    if module.weights is not None:
        node = arguments.node.func if arguments.node is not None else None
        own = m.map(m.read(module, "weight"), lambda one: module.weights if one is MISSING else one)
        operands.insert(0, Operand(tensors.view(m, own), node, role="weights"))
        _note_beside_weights(operands)
        replaced = [m.read(module, key, None) for key in ("running_mean", "running_var", "bias") if key in module.cells]
        operands += [Operand(tensors.view(m, one), node, role="weights") for one in replaced]
    seen = tensors.combine(m, arguments.site, _operation(name, arguments), operands)
    ranks = {one.rank for _, one in alternatives(tensors.view(m, arguments.get(0))) if isinstance(one, Tensor)}
    given = ranks.pop() if len(ranks) == 1 else None
    rank = given if given is not None and name in layers.KEEP_DIMENSIONS else SOME
    result = tensors.change(m, seen, lambda tensor: Tensor(tensor.device, rank, tensor.origin))
    if name == "LSTM":
        return m.seq([result, m.seq([result, result], "tuple")], "tuple")
    return m.seq([result, result], "tuple") if name in layers.RETURNS_PAIR else result


def _note_beside_weights(operands: list[Operand]) -> None:
    """An input that a module gives to its own layers is wherever the module is."""
    own, given = (operand.tensor for operand in [*operands, operands[0]][:2])
    if isinstance(own, Tensor) and isinstance(given, Tensor) and given.origin.how == "input":
        module, symbol = own.device.which, given.device.which
        if isinstance(module, Unknown) and "#module" in module.derived and isinstance(symbol, Unknown):
            symbol.derived["#beside weights"] = True


def _loss(m: Machine, module: Instance, name: str, arguments: Call) -> Value:
    for value in arguments.values()[:2]:
        tensors.learn_tensor(value)
    accepts: Accepts = "none" if name in layers.STRICT_LOSSES else "scalar"
    operands = _inputs(m, arguments, None, accepts)
    node = arguments.node.func if arguments.node is not None else None
    for key in ("weight", "pos_weight"):
        operands.append(Operand(tensors.view(m, m.read(module, key, None)), node, accepts, "weights"))
    seen = tensors.combine(m, arguments.site, _operation(name, arguments), operands)
    return tensors.reshape(m, seen, lambda rank: None, "")


def meet_in_loss(m: Machine, arguments: Call) -> None:
    """A caller's loss compares its two arguments. Only labels that come straight from a loader are held against it."""
    predicted, labels = (tensors.view(m, value) for value in arguments.args)
    if isinstance(labels, Tensor) and labels.origin.how == "loader":
        first = Operand(predicted, arguments.node_of(0), "any")
        second = Operand(labels._replace(claim=None), arguments.node_of(1), role="unread")
        tensors.meet(m, arguments.site, _operation("the loss", arguments), first, second)


def _unread(m: Machine, module: Instance, arguments: Call) -> Value:
    # A part that is wrapped to run in parallel takes its input from anywhere.
    parts = (one for value in module.cells.values() for _, one in alternatives(value))
    if not module.derived.get(construction.CHECKS_INPUT) or any(map(wrappers.kind_of, parts)):
        return _output(m, module.weights, arguments)
    given = [(arguments.get(0), arguments.node_of(0))]
    if module.api == "#metric":
        given.append((arguments.get(1), arguments.node_of(1)))
    given += [
        (v, arguments.node_of(None, key)) for key, v in arguments.keywords.items() if key in libraries.MODEL_INPUTS
    ]
    if isinstance(arguments.spread, Unknown) and arguments.spread.role == "batch" and not arguments.spread.cells:
        given.append((arguments.spread, None))
    own = Operand(weights.placement(m, module), arguments.node.func if arguments.node else None, role="weights")
    for key, part in module.cells.items() if module.api == "#built" else ():
        # A layer that replaces one of the library model's own.
        if isinstance(part, Instance) and part.is_module and "weight" not in part.cells and weights.of(m, part):
            path = ir.Attribute(own.node.id, own.node, key) if own.node and isinstance(key, str) else None
            added = Operand(weights.placement(m, part), path, role="weights")
            tensors.meet(m, arguments.site, _operation("the model", arguments), added, own)
    for value, node in given:
        if module.api != "#unread":
            tensors.learn_tensor(value, weak=True)
        operand = Operand(tensors.view(m, value), node, "scalar")
        tensors.meet(m, arguments.site, _operation("the model", arguments), own, operand)
    return _output(m, module.weights, arguments)


def call_unknown(m: Machine, module: Unknown, arguments: Call) -> Value:
    own = weights.of_unknown(m, module) if module.source == "input" else module.weights
    if own is not None:
        own.called = True
        given = tensors.view(m, arguments.get(0))
        # A caller's model may be anywhere, and one that is given a new tensor has no chance to have had it moved.
        fresh = isinstance(given, Tensor) and given.origin.how == "factory" and module.source == "input"
        sent_to_cpu = any(
            isinstance(one, Tensor)
            and one.device == CPU
            and one.origin.fixed
            and one.origin.before not in (None, INITIAL)
            for _, one in alternatives(tensors.view(m, own))
        )
        if fresh or sent_to_cpu or construction.CHECKS_INPUT in module.derived:
            node = arguments.node.func if arguments.node else None
            operands = (
                Operand(tensors.view(m, own), node, role="weights"),
                Operand(given, arguments.node_of(0), "scalar"),
            )
            tensors.meet(m, arguments.site, _operation("the model", arguments), *operands)
        elif module.source != "input" and not m.entry.in_module:
            m.note(arguments.site, "this model's code was not read, so its inputs are not compared with it")
    return _output(m, own, arguments)


def _output(m: Machine, own: Parameter | None, arguments: Call) -> Value:
    """A module's result is where its weights are, if those were moved, and otherwise where its input is."""
    seen = None if own is None else tensors.view(m, own)
    found = [one for _, one in alternatives(seen) if isinstance(one, Tensor)]
    if all(one.device.kind in ("cpu", "initial", "unknown") or one.origin.how == "input" for one in found):
        given = unknowns.first_tensor(m, arguments.values())
        if tensors.devices_of(given) == {CPU} and tensors.devices_of(seen) != {CPU}:
            return Unknown()  # It may well move a CPU input itself.
        seen = given or seen
    if seen is None:
        return Unknown()
    return tensors.wrap(tensors.change(m, seen, lambda t: Tensor(t.device, None, t.origin)), sure=True)
