"""Tensor operations from the tables, whether called as functions or as methods."""

from __future__ import annotations

from devlint.knowledge.torch_api import operations
from devlint.knowledge.torch_api.records import Operation, Slot
from devlint.static import ir
from devlint.static.interpreter import containers
from devlint.static.interpreter.heap import Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import Value, alternatives
from devlint.static.models.pytorch import devices, host, tensors
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import Drawn, HostUse, Operand
from devlint.static.trace.evidence import is_supposed
from devlint.static.trace.values import CPU, SOME, SOME_TENSOR, Origin, Rank, Tensor

_MAX_JOINED = 8


def apply(m: Machine, name: str, call: Call) -> Value:
    """Run the operation of this name. A method's receiver is its first argument."""
    in_place = name.endswith("_")
    operation = operations.OPERATIONS[name.removesuffix("_")]
    first = call.get(0, "input", "condition", "x1", "query")
    if not operation.operands or (operation.shape == "extreme" and not _has_other(m, call)):
        tensors.learn_tensor(first)
        seen = tensors.view(m, first)
        if name != "detach":
            tensors.note_read(m, seen, call.site)
        if "generator" in call.keywords:
            note_generator(m, call, name, seen)
        if name == "tensor_split":
            tensors.on_host(m, call.site, "lengths", name, call.get(1), call.node_of(1))
    else:
        seen = tensors.combine(m, call.site, f"`{name}`", _operands(m, call, name, operation), call.values())
    if (out := call.keywords.get("out")) is not None:
        for part in out.values() if isinstance(out, Seq) else [out]:
            written = Operand(tensors.view(m, part), call.node_of(None, "out"))
            tensors.meet(m, call.site, f"`{name}`", Operand(seen, call.node_of(0), "any"), written)
    if in_place:
        return first
    result = _shaped(m, name, operation, seen, call)
    if name == "detach":
        return tensors.change(m, result, lambda tensor: tensor._replace(grad="detached"))
    return triangular(m, result) if name in ("triu", "tril") else result


def triangular(m: Machine, value: Value) -> Value:
    return tensors.change(m, value, lambda tensor: tensor._replace(origin=tensor.origin._replace(triangular=True)))


def _has_other(m: Machine, call: Call) -> bool:
    other = call.get(1, "other")
    return tensors.view(m, other) is not None and (not isinstance(other, Unknown) or tensors.surely(other))


def _operands(m: Machine, call: Call, name: str, operation: Operation) -> list[Operand]:
    given: list[tuple[Slot, Value, ir.Expr | None]] = [(at, one, call.node_of(at)) for at, one in enumerate(call.args)]
    given += [(key, one, call.node_of(None, key)) for key, one in call.keywords.items()]
    operands = []
    for slot, value, node in given:
        is_placeholder = slot != 0 and isinstance(value, Tensor) and value.origin.size == "empty"
        if slot not in operation.operands or is_placeholder:  # That stands for an argument which is not used.
            continue
        if isinstance(value, Seq) and name == "einsum":
            operands += [Operand(tensors.view(m, one), None, "scalar") for one in value.values()]
            continue
        if slot == 0 or slot in operation.only_tensors:
            tensors.learn_tensor(value)
        is_written = slot == 0 and name.endswith("_")
        operands.append(Operand(tensors.view(m, value), node, "none" if is_written else operation.operands[slot]))
    return operands


def _shaped(m: Machine, name: str, operation: Operation, seen: Value, call: Call) -> Value:
    dtype = None if operation.dtype == "same" else "" if operation.dtype == "other" else operation.dtype
    if "dtype" in call.keywords:
        dtype = ""
    shape = operation.shape
    if name == "where" and len(call.values()) == 1:
        shape, dtype = "parts", "integer"
    elif name == "where":
        dtype = ""
    elif shape == "extreme":
        shape = "same" if _has_other(m, call) else "parts" if call.has(1, "dim", "axis") else "reduced"
    if shape == "parts":
        kept = name in ("split", "chunk", "topk", "sort", "where", "tensor_split")
        part = tensors.reshape(m, seen, lambda rank: (rank or SOME) if kept else _rank("reduced", rank, call), dtype)
        return m.seq([part], "tuple", exact=False)
    if name == "squeeze":
        dim = call.get(1, "dim")

        def squeezed(tensor: Tensor) -> Value:
            # A batch has more than one row, and the dimensions beside the one that is named are left.
            left = tensor.origin.how == "loader" or (isinstance(dim, int) and (dim > 0 or (tensor.rank or 0) > 1))
            return Tensor(tensor.device, SOME if left and tensor.rank else None, tensor.origin, tensor.dtype)

        return tensors.change(m, seen, squeezed)
    if name.endswith("_as") and (other := tensors.view(m, call.get(1, "other"))) is not None:
        like = tensors.rank_of(m, other)
        return tensors.reshape(m, seen, lambda rank: like if like is not None else SOME if rank else None)
    if shape == "grown":
        ranks = {one.rank for _, one in alternatives(tensors.view(m, call.get(0))) if isinstance(one, Tensor)}
        shape = "some" if ranks and all(ranks) else "unknown"
    return tensors.reshape(m, seen, lambda rank: _rank(shape, rank, call, operation.dim), dtype)


def _rank(shape: str, rank: Rank, call: Call, dim_position: int = 1) -> Rank:
    if shape == "same":
        return rank
    if shape == "kept":
        return rank or SOME
    if shape == "some":
        return SOME
    if shape == "unsqueezed":
        return SOME if rank is None or rank == SOME else rank + 1
    if shape == "reshaped":
        if call.has(None, "dtype") or devices.dtype_of(call.get(1)) is not None:
            return rank  # `view(torch.int32)` reads the same elements as another type.
        return tensors.rank_of_size(call.args[1:], call.open_args)
    if shape == "reduced":
        if call.get(None, "keepdim") is True:
            return rank
        if not call.has(dim_position, "dim", "axis"):
            return 0
        if isinstance(dim := call.get(dim_position, "dim", "axis"), int):
            # The dimensions before it are left.
            return rank - 1 if rank is not None and rank > 0 else SOME if dim > 0 else None
    return None


def note_generator(m: Machine, call: Call, name: str, result: Value) -> None:
    generator = host.generator_device(m, call.keywords["generator"])
    if generator is not None:
        m.emit(Drawn(point(m, call.site), name, result, generator))


@models(*operations.JOINS, prefix="torch.")
@models("torch.nn.utils.rnn.pad_sequence")
def _join(m: Machine, call: Call) -> Value:
    parts = call.get(0, "tensors", "sequences")
    name = call.name.rpartition(".")[2]
    if isinstance(parts, Unknown) and not parts.role:
        parts.role = roles.TENSORS
    entries, exact = containers.elements(m, parts, call.site)
    display = call.node_of(0, "tensors")
    nodes = display.items if isinstance(display, ir.Display) and exact and len(display.items) == len(entries) else ()
    operands = []
    for position, (when, value) in enumerate(entries[:_MAX_JOINED]):
        tensors.learn_tensor(value)
        seen = m.narrow(m.choose(when, tensors.view(m, value), None))
        # `pad_sequence` copies its inputs, which works across devices.
        operands.append(Operand(seen, nodes[position] if nodes else None, "any" if name == "pad_sequence" else "none"))
    if name == "pad_sequence":
        operands = operands[:1]
    joined = tensors.combine(m, call.site, f"`{name}`", operands)
    return tensors.reshape(m, joined, lambda rank: rank if rank and name == "cat" else SOME)


@models("torch.meshgrid", "torch.broadcast_tensors")
def _each_part(m: Machine, call: Call) -> Value:
    parts = call.args
    listed = call.spread_args if call.open_args and not parts else parts[0] if len(parts) == 1 else None
    if isinstance(listed, Seq) and not listed.contents[1]:
        seen = tensors.view(m, m.one_of(listed.contents[0]))
        return m.seq([tensors.reshape(m, seen, lambda rank: SOME)], "tuple", exact=False)
    if call.open_args:
        return Unknown()
    if isinstance(listed, Seq):
        parts = listed.values()
    if call.name == "torch.meshgrid":
        tensors.combine(m, call.site, "`meshgrid`", [Operand(tensors.view(m, part), None) for part in parts])
    return m.seq([tensors.reshape(m, tensors.view(m, part), lambda rank: SOME) for part in parts], "tuple")


@models("torch.nn.utils.rnn.pack_padded_sequence")
def _pack(m: Machine, call: Call) -> Value:
    tensors.on_host(m, call.site, "lengths", "pack_padded_sequence", call.get(1, "lengths"), call.node_of(1, "lengths"))
    return tensors.wrap(tensors.reshape(m, tensors.view(m, call.get(0, "input")), lambda rank: SOME), sure=True)


@models("torch.nn.utils.rnn.pad_packed_sequence")
def _unpack(m: Machine, call: Call) -> Value:
    padded = tensors.reshape(m, tensors.view(m, call.get(0, "sequence")), lambda rank: SOME)
    return m.seq([padded, Tensor(CPU, 1, Origin("factory", call.site, call.site), "integer")], "tuple")


@models("torch.set_rng_state", "torch.cuda.set_rng_state", "torch.cuda.set_rng_state_all")
def _set_rng_state(m: Machine, call: Call) -> Value:
    state = call.get(0, "new_state", "new_states")
    if call.name.endswith("_all"):
        state = m.one_of(containers.elements(m, state, call.site)[0])
    tensors.learn_tensor(state)
    operand = Operand(tensors.view(m, state), call.node_of(0, "new_state"))
    m.emit(HostUse(point(m, call.site), "rng", call.name.removeprefix("torch."), operand))
    return None


@models("torch.get_rng_state", "torch.cuda.get_rng_state")
def _get_rng_state(m: Machine, call: Call) -> Value:
    if call.name.startswith("torch.cuda"):
        host.needs_cuda(m, call.site, "`torch.cuda.get_rng_state()`")
    return Tensor(CPU, 1, Origin("chosen", call.site, call.site), "integer")


@models("normal_", "uniform_", "trunc_normal_", "xavier_uniform_", "kaiming_uniform_", prefix="torch.nn.init.")
def _initialise(m: Machine, call: Call) -> Value:
    if "generator" in call.keywords:
        note_generator(m, call, call.name.rpartition(".")[2], tensors.view(m, call.get(0, "tensor")))
    return call.get(0, "tensor")


@models("torch.autograd.grad")
def _grad(m: Machine, call: Call) -> Value:
    def member(value: Value) -> Value:
        return m.one_of(value.contents[0]) if isinstance(value, Seq) else value

    def only(value: Value) -> Value:
        return tensors.view(m, member(value))

    inputs = call.get(1, "inputs")
    outputs = Operand(only(call.get(0, "outputs")), call.node_of(0, "outputs"), "any")
    # An unread model's result is where the input that it is differentiated by is.
    if outputs.tensor == SOME_TENSOR or is_supposed(outputs.tensor):
        tensors.learn_tensor(member(inputs))
        outputs = outputs._replace(tensor=only(inputs))
    given = Operand(only(call.get(2, "grad_outputs")), call.node_of(2, "grad_outputs"), "scalar")
    tensors.meet(m, call.site, "`autograd.grad`", outputs, given)
    return m.seq([tensors.reshape(m, only(inputs), lambda rank: rank)], "tuple", exact=False)


@models("torch.isin")
def _isin(m: Machine, call: Call) -> Value:
    operands = [Operand(tensors.view(m, value), call.node_of(at), "scalar") for at, value in enumerate(call.args[:2])]
    return tensors.reshape(m, tensors.combine(m, call.site, "`isin`", operands), lambda rank: None, "bool")


@models("torch._foreach_*")
def _for_each(m: Machine, call: Call) -> Value:
    """These pair the tensors of their lists."""
    name = call.name.removeprefix("torch._foreach_")
    lists = [(value, call.node_of(at)) for at, value in enumerate(call.args) if isinstance(value, Seq)]
    if name != "copy_" and all(len(value.contents[0]) == 1 for value, _ in lists):
        operands = [Operand(tensors.view(m, value.contents[0][0][1]), node, "scalar") for value, node in lists]
        tensors.combine(m, call.site, f"`_foreach_{name}`", operands)
    return Unknown()


@models("einops.rearrange", "einops.repeat", "einops.reduce", "torchvision.utils.make_grid")
def _same_device(m: Machine, call: Call) -> Value:
    seen = tensors.view(m, call.get(0, "tensor"))
    if seen is None or seen is SOME_TENSOR:
        return Unknown()
    result = tensors.reshape(m, seen, lambda rank: None if call.name.endswith("reduce") else SOME)
    return tensors.unless_doubtful(m, result, call.args[:1])
