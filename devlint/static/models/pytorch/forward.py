"""Call modules."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers, libraries
from devlint.knowledge.torch_api.records import Accepts
from devlint.static.interpreter import calls, classes, containers, syntax
from devlint.static.interpreter.conditions import FALSE
from devlint.static.interpreter.heap import CONTENTS, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Value, alternatives, among
from devlint.static.models.pytorch import attention, batches, followers, process, tensors, weights, wrappers
from devlint.static.trace.events import Operand, Running
from devlint.static.trace.evidence import about, is_initial
from devlint.static.trace.values import CPU, INITIAL, SOME, Module, Origin, Parameter, Tensor, devices_of, may_be_on_gpu

HOOK = Slot[Value](None)  # The latest forward hook that was registered, if it moves nothing.
_GIVEN_MOVED = Slot(False)  # On the weights of a model that is not read.


def call(m: Machine, module: Module, arguments: Call) -> Value:
    if wrappers.MOVES_INPUT.of(module) or "forward" in module.cells:
        return Unknown()
    own = classes.method_of(m, module, "forward")
    if own is None:
        result = module.method(m, "forward", arguments)
    elif process.RUNNING.of(m.process) is None and arguments.node is not None:
        running = Running(syntax.describe(arguments.node.func), weights.placement(m, module))
        with process.holding(m, process.RUNNING, running):
            result = calls.invoke(m, own, arguments)
    else:
        result = calls.invoke(m, own, arguments)
    if HOOK in module.cells:
        given = Call(arguments.site, [module, m.seq(arguments.args, "tuple"), result])
        m.each(m.read(module, HOOK), lambda hook: None if hook is None else calls.invoke(m, hook, given))
    return result


def built_in(m: Machine, module: Module, arguments: Call) -> Value:
    name = module.kind
    weights.note_called(m, about(module).weights, arguments.site)
    arguments = attention.without_unread_masks(m, module, arguments)
    if name == "Sequential":
        return _sequential(m, module, arguments)
    if name in layers.STACKS:
        return calls.invoke(m, m.read(module, "layers", Unknown()), arguments)
    if name in layers.LOSSES:
        return _loss(m, module, name, arguments)
    if name in layers.WEIGHTED or name in layers.SWITCHED or name in layers.STATELESS:
        return _layer(m, module, name, arguments)
    return output(m, about(module).weights, arguments)


@models("torch.utils.checkpoint.checkpoint")
def _checkpoint(m: Machine, arguments: Call) -> Value:
    return calls.invoke(m, arguments.get(0), arguments.with_args(arguments.args[1:], {}))


def _sequential(m: Machine, module: Module, arguments: Call) -> Value:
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
    given = [(value, arguments.node_of(at)) for at, value in enumerate(arguments.args)]
    given += [(value, arguments.node_of(None, key)) for key, value in arguments.keywords.items()]
    if given:
        tensors.learn_tensor(given[0][0])
    operands = []
    for value, node in given[:count]:
        is_pair = any(isinstance(one, Seq) for _, one in alternatives(value))  # An LSTM's state.
        parts = containers.unpack(m, value, 2, None) if is_pair else [value]
        operands += [Operand(tensors.view(m, part), node, accepts) for part in parts]
    return operands


def describe(name: str, arguments: Call) -> str:
    text = syntax.describe(arguments.node.func) if arguments.node is not None else ""
    return f"`{text}`" if text else f"`{name}`"


def _layer(m: Machine, module: Module, name: str, arguments: Call) -> Value:
    if name == "Identity":
        return arguments.get(0, "input")
    operands = _inputs(m, arguments, None if name in layers.WEIGHTED else 1)
    if about(module).weights is not None:
        node = arguments.node.func if arguments.node is not None else None
        own = m.map(m.read(module, "weight"), lambda one: about(module).weights if one is MISSING else one)
        operands.insert(0, Operand(tensors.view(m, own), node, role="weights"))
        _note_beside_weights(operands)
        replaced = [m.read(module, key, None) for key in ("running_mean", "running_var", "bias") if key in module.cells]
        operands += [Operand(tensors.view(m, one), node, role="weights") for one in replaced]
    if name in layers.RECURRENT and process.TRACE.of(m.process) and arguments.get(1, "hx") is None:
        blank = tensors.reshape(m, tensors.view(m, arguments.get(0, "input")), lambda rank: SOME)
        operands.append(Operand(tensors.as_traced(m, arguments.site, blank), None))
    seen = tensors.combine(m, arguments.site, describe(name, arguments), operands)
    given = tensors.rank_of(m, arguments.get(0))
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
        if isinstance(module, Unknown) and about(module).of_module and isinstance(symbol, Unknown):
            about(symbol).of_module = True


def _loss(m: Machine, module: Module, name: str, arguments: Call) -> Value:
    for value in arguments.values()[:2]:
        tensors.learn_tensor(value)
    accepts: Accepts = "none" if name in layers.STRICT_LOSSES else "scalar"
    operands = _inputs(m, arguments, None, accepts)
    node = arguments.node.func if arguments.node is not None else None
    for key in ("weight", "pos_weight"):
        operands.append(Operand(tensors.view(m, m.read(module, key, None)), node, accepts, "weights"))
    seen = tensors.combine(m, arguments.site, describe(name, arguments), operands)
    return tensors.reshape(m, seen, lambda rank: None, "")


def meet_in_loss(m: Machine, arguments: Call) -> None:
    """A caller's loss compares its two arguments. Only labels that come straight from a loader are held against it."""
    predicted, labels = (tensors.view(m, value) for value in arguments.args)
    if isinstance(labels, Tensor) and labels.origin.how == "loader":
        first = Operand(predicted, arguments.node_of(0), "any")
        second = Operand(labels._replace(claim=None), arguments.node_of(1), role="unread")
        tensors.meet(m, arguments.site, describe("the loss", arguments), first, second)


def call_unknown(m: Machine, module: Unknown, arguments: Call) -> Value:
    own = weights.of_unknown(m, module) if module.source == "input" else about(module).weights
    followers.meet_new_tensors(m, module.name or "the model", followers.given_to(m, arguments), arguments.site)
    if own is not None:
        weights.note_called(m, own, arguments.site)
        given = tensors.view(m, arguments.get(0))
        # A caller's model may be anywhere, and one that is given a new tensor has no chance to have had it moved.
        fresh = isinstance(given, Tensor) and given.origin.how == "factory" and module.source == "input"
        on_cpu = [one.origin for one in among(tensors.view(m, own), Tensor) if one.device == CPU]
        sent_to_cpu = any(origin.fixed and origin.before not in (None, INITIAL) for origin in on_cpu)
        if fresh or sent_to_cpu or about(module).whole is not None:
            node = arguments.node.func if arguments.node else None
            first = Operand(tensors.view(m, own), node, role="weights")
            second = Operand(given, arguments.node_of(0), "scalar")
            tensors.meet(m, arguments.site, describe("the model", arguments), first, second)
        elif _expects_moved_input(m, own, given) or (given := _unmoved_input(m, own, arguments)) is not None:
            first = Operand(tensors.view(m, own), arguments.node.func if arguments.node else None, role="weights")
            second = Operand(given, arguments.node_of(0), "scalar", "unread")
            tensors.meet(m, arguments.site, describe("the model", arguments), first, second)
        elif module.source != "input" and not process.ENTRY.of(m.process).in_module:
            why = "this model's code was not read, so its inputs are not compared with it"
            m.note_unfollowed(arguments.site, "model", why)
    return output(m, own, arguments)


def _unmoved_input(m: Machine, own: Parameter, arguments: Call) -> Value:
    """What goes straight from the CPU into a caller's model, which this code has itself moved to a GPU."""
    placed = among(tensors.view(m, own), Tensor)
    if not placed or not all(
        one.origin.before is not None and one.origin.before.kind == "symbolic" and is_initial(one.origin.before)
        for one in placed
    ):
        return None
    value = arguments.get(0, default=arguments.spread)
    if isinstance(value, Unknown) and (site := batches.unmoved_part(m, value)) is not None:
        return Tensor(CPU, SOME, Origin("loader", site, site, m.entry))
    given = tensors.view(m, value)
    is_new = isinstance(given, Tensor) and given.origin.how in ("factory", "loader") and given.device == CPU
    return given._replace(claim=None) if isinstance(given, Tensor) and is_new else None


def _expects_moved_input(m: Machine, own: Parameter, given: Value) -> bool:
    """Whether a batch comes straight from a loader, though an earlier call took care to move this model's input."""
    found = among(given, Tensor)
    if found and all(one.origin.how == "moved" and not one.origin.weights for one in found) and may_be_on_gpu(given):
        _GIVEN_MOVED.set(m, own, True)
    return _GIVEN_MOVED.of(own) and bool(found) and all(one.origin.how == "loader" for one in found)


def output(m: Machine, own: Parameter | None, arguments: Call) -> Value:
    """A module's result is where its weights are, if those were moved, and otherwise where its input is."""
    seen = None if own is None else tensors.view(m, own)
    found = among(seen, Tensor)
    if all(one.device.kind in ("cpu", "initial", "unknown") or one.origin.how == "input" for one in found):
        given = tensors.first_tensor(m, arguments.values())
        if devices_of(given) == {CPU} and devices_of(seen) != {CPU}:
            return Unknown()  # It may well move a CPU input itself.
        seen = given or seen
    if seen is None:
        return Unknown()
    return tensors.wrap(tensors.change(m, seen, lambda t: Tensor(t.device, None, t.origin)), sure=True)


@models(*libraries.KEEP_MODULE)
def _same_module(m: Machine, arguments: Call) -> Value:
    return arguments.get(0, "module", "obj")


@models("torch.optim.swa_utils.update_bn")
def _update_bn(m: Machine, arguments: Call) -> Value:
    if not arguments.has(2, "device"):
        batch = m.one_of(containers.elements(m, arguments.get(0, "loader"), arguments.site)[0])
        inputs = containers.item(m, batch, 0, arguments.site) if isinstance(batch, Seq) else batch
        call_any(m, arguments.get(1, "model"), Call(arguments.site, [inputs]))
    return None
