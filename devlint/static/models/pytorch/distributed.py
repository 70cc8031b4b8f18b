"""Other processes: starting them, and the process group."""

from __future__ import annotations

from devlint.knowledge.torch_api import cuda, libraries
from devlint.static.interpreter import calls, containers, facts, truth
from devlint.static.interpreter.conditions import FALSE
from devlint.static.interpreter.heap import Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import Value
from devlint.static.models.pytorch import host, optimizers, process, tensors
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import Collective, Operand, ProcessStarted
from devlint.static.trace.values import Device, DeviceValue, Marker


@models("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _spawn(m: Machine, call: Call) -> Value:
    m.emit(ProcessStarted(point(m, call.site)), even_if_expected=True)
    _run_in_child(m, call.get(0, "fn"), [process.rank(m, "local_rank")], call.get(1, "args"), call)
    return None


@models(*libraries.STARTS_PROCESSES)
def _start_process(m: Machine, call: Call) -> Value:
    m.emit(ProcessStarted(point(m, call.site)), even_if_expected=True)
    if "target" not in call.keywords:
        return calls.unfollowed(m, call)
    _run_in_child(m, call.keywords["target"], [], call.keywords.get("args"), call)
    return Unknown()


def _run_in_child(m: Machine, function: Value, first: list[Value], given: Value, call: Call) -> None:
    """Run a function in another process, whose changes this one does not see."""
    entries, exact = ((), True) if given is None else containers.elements(m, given, call.site)
    inner = Call(call.site, [*first, *(m.narrow(value) for _, value in entries if exact)])
    inner.open_args, inner.open_keywords = not exact, "kwargs" in call.keywords
    mark, ended = len(m.trail), m.ended
    host.FIRST_USE.set(m, m.process, (FALSE, None))
    optimizers.FOLLOWED.set(m, m.process, ())
    calls.invoke(m, function, inner)
    optimizers.finish(m)
    m.undo(mark)
    m.ended = ended


@models("torch.distributed.init_process_group")
def _init_process_group(m: Machine, call: Call) -> Value:
    def name_of(backend: Value) -> Value:
        if isinstance(backend, Unknown) and backend.source == "option" and backend.default == "nccl":
            return m.choose(facts.equals(m, backend, "nccl"), Marker("nccl", call.site), Marker("", call.site))
        is_nccl = backend == "nccl" or getattr(backend, "name", "") == "torch.distributed.Backend.NCCL"
        return Marker("nccl" if is_nccl else "", call.site)

    m.write(m.process, host.BACKEND, m.map(call.get(0, "backend"), name_of), None)
    return None


@models("torch.distributed.new_group")
def _new_group(m: Machine, call: Call) -> Value:
    return Marker("nccl", call.site) if call.get(2, "backend") == "nccl" else Unknown()


@models("torch.distributed.get_rank")
def _get_rank(m: Machine, call: Call) -> Value:
    return process.rank(m, "rank")


@models("torch.distributed.is_initialized")
def _is_initialised(m: Machine, call: Call) -> Value:
    started = m.where(m.read(m.process, host.BACKEND, None), bool)
    unseen = facts.ask(m, process.rank(m, "rank"), "has started")
    return truth.as_value(m, started if host.BACKEND in m.process.cells else unseen)


@models(*cuda.COLLECTIVES, prefix="torch.distributed.")
def _collective(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    position, keyword = cuda.COLLECTIVES[name]
    backend = m.read(m.process, host.BACKEND, None)
    in_group = call.keywords.get("group") is not None or len(call.args) > position + 2 - (name == "all_gather")
    if isinstance(group := call.keywords.get("group"), Marker):
        backend, in_group = group, False
    if backend is not None and not in_group and not call.open_keywords:
        operand = Operand(tensors.view(m, call.get(position, keyword)), call.node_of(position, keyword))
        m.emit(Collective(point(m, call.site), name, operand, backend))
        if name == "all_gather" and isinstance(outputs := call.get(0, "tensor_list"), Seq):
            operand = Operand(tensors.view(m, m.one_of(outputs.contents[0])), call.node_of(0), nested=True)
            m.emit(Collective(point(m, call.site), name, operand, backend))
    return Unknown()


def every_rank_on_first_gpu(m: Machine, target: Value) -> bool:
    """Whether processes other than the first can be here, and all name GPU 0."""
    if m.read(m.process, host.BACKEND, None) is None or host.MASK in m.process.cells:
        return False
    others = m.logic.both(*(facts.exceeds(m, process.rank(m, name), 0) for name in ("rank", "local_rank")))
    on_first = m.where(target, lambda one: isinstance(one, DeviceValue) and one.device == Device("cuda", 0))
    started = m.where(m.read(m.process, host.BACKEND, None), bool)
    return m.possible(m.logic.both(m.logic.both(others, on_first), started))
