"""Other processes: starting them, and the process group."""

from __future__ import annotations

from devlint.knowledge.torch_api import cuda, libraries
from devlint.knowledge.torch_api.ranks import WAITING_FUNCTIONS
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, containers, facts, syntax, truth
from devlint.static.interpreter.conditions import FALSE, Condition
from devlint.static.interpreter.heap import NUMBER, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import Choice, Value, among
from devlint.static.models.pytorch import host, optimizers, process, ranks, tensors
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

    m.write(m.process, ranks.BACKEND, m.map(call.get(0, "backend"), name_of), None)
    ranks.note_start(m, call)
    ranks.note_unread(m, call)
    if call.has(None, "device_id"):
        process.forget_current_gpu(m)
    return None


@models("torch.distributed.new_group")
def _new_group(m: Machine, call: Call) -> Value:
    return Marker("nccl", call.site) if call.get(2, "backend") == "nccl" else Unknown()


@models("torch.distributed.destroy_process_group")
def _destroy_process_group(m: Machine, call: Call) -> Value:
    if not call.values():
        m.write(m.process, ranks.BACKEND, None, None)
    return None


@models("torch.distributed.get_rank", "torch.distributed.get_world_size")
def _about_group(m: Machine, call: Call) -> Value:
    if call.get(0, "group") is not None:
        return Unknown(role=NUMBER)
    return process.rank(m, "rank") if call.name.endswith("rank") else ranks.world_size(m)


@models("time.sleep")
def _sleep(m: Machine, call: Call) -> Value:
    ranks.note_unread(m, call)  # One way to wait for another rank's file.
    return None


@models("torch.distributed.is_available")
def _is_available(m: Machine, call: Call) -> Value:
    return True


@models("torch.distributed.is_initialized")
def _is_initialised(m: Machine, call: Call) -> Value:
    return truth.as_value(m, ranks.has_started(m))


@models(*WAITING_FUNCTIONS, *(f"torch.distributed.{name}" for name in cuda.COLLECTIVES))
def _collective(m: Machine, call: Call) -> Value:
    name, group_position = call.name.rpartition(".")[2], WAITING_FUNCTIONS.get(call.name)
    if call.name in WAITING_FUNCTIONS:
        ranks.note_call(m, name, call, group_position)
    else:
        ranks.note(m, "may wait", name, call.site)
    if name not in cuda.COLLECTIVES or call.name.startswith("accelerate"):
        return calls.unfollowed(m, call)
    position, keyword = cuda.COLLECTIVES[name]
    group = Unknown() if call.open_keywords else call.get(group_position or 2, "group")
    operand = Operand(tensors.view(m, call.get(position, keyword)), call.node_of(position, keyword))
    note_sent(m, name, operand, group, call.site)
    if name == "all_gather" and isinstance(outputs := call.get(0, "tensor_list"), Seq):
        operand = Operand(tensors.view(m, m.one_of(outputs.contents[0])), call.node_of(0), nested=True)
        note_sent(m, name, operand, group, call.site)
    return Unknown()


def note_sent(m: Machine, operation: str, operand: Operand, group: Value, site: Site) -> None:
    backend = m.read(m.process, ranks.BACKEND, None) if group is None else group
    if backend is None and m.entry and tensors.made_on_cpu(m, operand.tensor) and not _minds_the_backend(m):
        m.emit(Collective(point(m, site), operation, operand, None, FALSE))
    elif among(backend, Marker):
        # Where picking a GPU is an option, leaving it out is for a job with one process on each node.
        is_optional = isinstance(m.process.cells.get(process.CURRENT_GPU), Choice)
        m.emit(Collective(point(m, site), operation, operand, backend, FALSE if is_optional else shares_node(m)))


def _minds_the_backend(m: Machine) -> bool:
    """Whether the file asks which backend there is, or starts one itself."""
    return syntax.mentions(m.frame.unit.module.body, frozenset(["init_process_group", "get_backend", "backend"]))


def shares_node(m: Machine) -> Condition:
    """Where this is not the first rank, and sees the same GPUs as that one."""
    if ranks.BACKEND not in m.process.cells or host.MASKED_AT.of(m.process) is not None:
        return FALSE
    return ranks.sides(m).others


def every_rank_on_first_gpu(m: Machine, target: Value) -> bool:
    """Whether processes other than the first can be here, and all name GPU 0."""
    on_first = m.where(target, lambda one: isinstance(one, DeviceValue) and one.device == Device("cuda", 0))
    return m.possible(m.logic.both(shares_node(m), on_first))
