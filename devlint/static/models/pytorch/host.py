"""The process and its machine: which devices exist, which is current, the environment, and the process group."""

from __future__ import annotations

from devlint.knowledge.torch_api import cuda
from devlint.static.diagnostic import Site
from devlint.static.interpreter import arguments, calls, containers, facts, imports, truth
from devlint.static.interpreter.conditions import FALSE, FREE, TRUE, Condition
from devlint.static.interpreter.heap import Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import CPU, CURRENT, Device, DeviceValue, Marker, Origin, Tensor, Value
from devlint.static.models.pytorch import devices, factories, moves, tensors
from devlint.static.trace.events import (
    Collective,
    CudaUsed,
    CurrentGpuUsed,
    DeviceChosen,
    HiddenGpuUsed,
    Operand,
    VisibleDevicesSet,
)

CURRENT_GPU = "current GPU"
DEFAULT_DEVICE = "default device"
LAYER_DEVICE = "device of new layers"
DEFAULT = DeviceValue(CPU)
_FIRST_USE = "first use of CUDA"
_MASK = "CUDA_VISIBLE_DEVICES"
_BACKEND = "backend"
_RANKS = {"RANK": "rank", "SLURM_PROCID": "rank", "LOCAL_RANK": "local_rank", "SLURM_LOCALID": "local_rank"}


def current_gpu(m: Machine) -> Value:
    """Its number. Library code cannot know what its caller has set."""
    return m.read(m.host, CURRENT_GPU, Unknown() if m.entry.number else 0)


def set_current_gpu(m: Machine, number: Value) -> None:
    m.write(m.host, CURRENT_GPU, number, current_gpu(m))


def forget_current_gpu(m: Machine) -> None:
    m.set(m.host, CURRENT_GPU, Unknown())


def default_device(m: Machine) -> Value:
    return m.read(m.host, DEFAULT_DEVICE, DEFAULT)


def is_device(value: Value) -> bool:
    return any(
        devices.names_one(one) or (isinstance(one, Unknown) and "device" in one.name) for _, one in alternatives(value)
    )


def _touch(m: Machine, site: Site, when: Condition = TRUE) -> None:
    """CUDA reads CUDA_VISIBLE_DEVICES here, if it has not yet."""
    touched, first = m.host.cells.get(_FIRST_USE, (FALSE, site))
    if touched == FALSE or (touched != TRUE and m.guard == TRUE == when):
        m.set(m.host, _FIRST_USE, (m.logic.both(m.guard, when), site if touched == FALSE else first))


def needs_cuda(m: Machine, site: Site, what: str) -> None:
    _touch(m, site)
    m.emit(CudaUsed(m.point(site), what, m.worker, True, TRUE))


def note_use(m: Machine, target: Value, site: Site, what: str, fixed: bool) -> None:
    """A tensor or module is placed on this device."""
    known = m.map(target, lambda one: one if isinstance(one, DeviceValue) and one.device.kind != "unknown" else None)
    on_cuda = devices.where_kind(m, known, "cuda")
    if on_cuda != FALSE:
        _touch(m, site, on_cuda)
        if fixed or m.worker is not None:
            m.emit(CudaUsed(m.point(site), what, m.worker, fixed, on_cuda))
        _note_hidden(m, known, site)
    if not fixed:
        _note_choice(m, known, site)


def _note_choice(m: Machine, target: Value, site: Site) -> None:
    options = alternatives(target)
    for when, one in options:
        if not isinstance(one, DeviceValue) or one.of_weights:
            continue
        symbol = one.device.which
        if one.device.kind == "symbolic" and isinstance(symbol, Unknown):
            given = symbol.source == "option" or (
                symbol.site is not None and symbol.name == "device" and not symbol.parents and not symbol.carried
            )
            when = m.logic.unless(when, facts.equals(m, symbol, "cuda")) if given else FALSE
        elif one.device.kind not in ("cpu", "mps") or len(options) == 1:
            continue
        if when != FALSE and m.memo.setdefault(("chosen", m.entry.number, when), site) is site:
            m.emit(DeviceChosen(m.point(site), when))


def _note_hidden(m: Machine, target: Value, site: Site) -> None:
    if _MASK not in m.host.cells:
        return
    mask, where = m.read(m.host, _MASK), m.host.cells["masked at"]
    for _, one in alternatives(target):
        number = one.device.which if isinstance(one, DeviceValue) and one.device.kind == "cuda" else None
        beyond = isinstance(number, int) and isinstance(mask, str) and 0 < len(mask.split(",")) <= number
        if beyond or (isinstance(number, Unknown) and number is mask and number.source == "option"):
            m.emit(HiddenGpuUsed(m.point(site), where))


@models("torch.device")
def _device(m: Machine, call: Call) -> Value:
    kind, number = call.get(0, "type"), call.get(1, "index")
    if number is None:
        device = devices.parse(m, kind)
    else:
        device = m.map(kind, lambda one: m.map(number, lambda n: _numbered(m, one, n)))
    return device


def _numbered(m: Machine, kind: Value, number: Value) -> Value:
    if kind == "cuda":
        return DeviceValue(Device("cuda", devices.gpu_number(number)), fixed=isinstance(number, int))
    return devices.parse(m, kind)


@models("torch.cuda.is_available", "torch.accelerator.is_available")
def _is_available(m: Machine, call: Call) -> Value:
    if ("environment", "PYTORCH_NVML_BASED_CUDA_CHECK") not in m.host.cells:
        _touch(m, call.site)
    return truth.as_value(m, facts.has_gpu(m))


@models(
    "torch.backends.mps.is_available", "torch.mps.is_available", "torch.xpu.is_available", "torch.backends.mps.is_built"
)
def _other_is_available(m: Machine, call: Call) -> Value:
    present = facts.ask(m, m.gpu_count, "#xpu" if "xpu" in call.name else "#mps", FREE)
    return truth.as_value(m, m.logic.unless(present, facts.has_gpu(m)))


@models("torch.cuda.device_count", "torch.accelerator.device_count")
def _device_count(m: Machine, call: Call) -> Value:
    return m.gpu_count


@models("torch.accelerator.current_accelerator")
def _accelerator(m: Machine, call: Call) -> Value:
    return m.choose(facts.has_gpu(m), DeviceValue(Device("cuda", CURRENT)), None)


@models("torch.cuda.set_device", "torch.accelerator.set_device_index", "torch.accelerator.set_device_idx")
def _set_device(m: Machine, call: Call) -> Value:
    number = m.map(call.get(0, "device"), devices.gpu_number)
    _note_hidden(m, m.map(number, lambda one: DeviceValue(Device("cuda", devices.gpu_number(one)))), call.site)
    if call.name.startswith("torch.cuda"):
        needs_cuda(m, call.site, "`torch.cuda.set_device()`")
    set_current_gpu(
        m, m.map(number, lambda one: Unknown() if one is None else current_gpu(m) if one == CURRENT else one)
    )
    return None


@models(*(cuda.CUDA_ONLY - {"set_device", "get_rng_state"}), prefix="torch.cuda.")
def _cuda_only(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    needs_cuda(m, call.site, f"`{call.name}()`")
    if name in cuda.CURRENT_GPU and not call.has(0, "device") and CURRENT_GPU not in m.host.cells and m.entry.number:
        available, device = arguments.device_in_scope(m)
        if available and all(_is_given(one) for _, one in alternatives(device)):
            m.emit(CurrentGpuUsed(m.point(call.site), f"`{call.name}()`", available))
    if name == "synchronize":
        return synchronise(m)
    return current_gpu(m) if name == "current_device" else Unknown()


def _is_given(device: Value) -> bool:
    """Whether the code was told to use this device. Code that only gets tensors leaves that to its caller."""
    symbol = device.device.which if isinstance(device, DeviceValue) and device.device.kind == "symbolic" else None
    return isinstance(symbol, Unknown) and not symbol.carried and not any(map(facts.is_tensor, symbol.parents))


@models("torch.accelerator.synchronize", "torch.mps.synchronize", "torch.xpu.synchronize")
def _synchronise(m: Machine, call: Call) -> Value:
    return synchronise(m)


def synchronise(m: Machine) -> Value:
    m.synchronisations += 1
    return None


@models("torch.set_default_device", "torch.set_default_tensor_type")
def _set_default(m: Machine, call: Call) -> Value:
    def device_of(one: Value) -> Value:
        if call.name.endswith("device"):
            return DEFAULT if one is None else devices.parse(m, one)
        legacy = factories.legacy_type(m, one)
        return devices.UNKNOWN_DEVICE if legacy is None else legacy[0]

    target = moves.settle(m, m.map(call.get(0, "device", "t"), device_of), call.site, "the default device")
    m.write(m.host, DEFAULT_DEVICE, target, DEFAULT)
    m.set(m.host, "default set at", call.site)
    return None


@models("torch.Generator")
def _generator(m: Machine, call: Call) -> Value:
    generator = Instance(m.guard, None, "torch.Generator", call.site)
    device = devices.parse(m, call.get(0, "device", default="cpu") or "cpu")
    generator.cells["device"] = moves.settle(m, device, call.site, "this generator")
    return generator


@models("torch.manual_seed")
def _manual_seed(m: Machine, call: Call) -> Value:
    return _generator(m, Call(call.site, []))


def generator_device(m: Machine, value: Value) -> Value:
    """A tensor on the generator's device, or None where that is not known."""

    def device_of(one: Value) -> Value:
        if not isinstance(one, Instance) or one.api != "torch.Generator":
            return None
        origin = Origin("factory", one.site) if one.cells["device"] == devices.HOST else Origin("chosen", one.site)
        return m.map(one.cells["device"], lambda d: Tensor(d.device, 1, origin) if isinstance(d, DeviceValue) else None)

    return m.map(value, device_of)


# The environment


def environment(m: Machine) -> Instance:
    found: Instance = m.memo.setdefault("os.environ", Instance(TRUE, None, "os.environ", Site("", 0)))
    return found


def rank(m: Machine, name: str) -> Unknown:
    found: Unknown = m.memo.setdefault(("rank", name), Unknown("rank", name, "number"))
    return found


def variable(m: Machine, key: Value, default: Value) -> Value:
    if not isinstance(key, str):
        return Unknown("option")
    if key in _RANKS:
        return rank(m, _RANKS[key])
    option: Unknown = m.memo.setdefault(("environment", key), Unknown("option", key.lower()))
    if isinstance(default, str):
        option.default = default
    return option


def set_variable(m: Machine, key: Value, value: Value, site: Site) -> None:
    m.set(m.host, ("environment", key), value)
    if key != _MASK:
        return
    touched, first = m.host.cells.get(_FIRST_USE, (FALSE, site))
    if (
        touched == FALSE
        and not m.entry.number
        and (asked := imports.first_call_at_import(m, "torch.cuda.is_available"))
    ):
        touched, first = TRUE, asked
    # A helper that sets it and then asks for CUDA is right the first time, and harmless if it is called again.
    again = m.frame.function is not None and m.runs.get(calls.identity(m.frame.function), 0) > 1
    if touched != FALSE and not again:
        m.emit(VisibleDevicesSet(m.point(site), m.choose(touched, Marker("", first), None)))
    elif touched == FALSE:
        m.write(m.host, _MASK, value, None)
        m.set(m.host, "masked at", site)
        # Where it hides every GPU, the program goes on only as on a machine with none.
        hides_all = m.where(value, lambda one: one in ("", "-1"))
        m.end_where(m.logic.both(m.logic.both(m.guard, hides_all), facts.has_gpu(m)))


def environment_method(m: Machine, name: str, call: Call) -> Value:
    if name == "get":
        return variable(m, call.get(0), call.get(1))
    if name == "setdefault":
        set_variable(m, call.get(0), Unknown(), call.site)
    elif name == "update":
        given = call.get(0)
        for key in [*call.keywords, *(given.cells if isinstance(given, Table) else ())]:
            if isinstance(key, str):
                set_variable(m, key, Unknown(), call.site)
    return Unknown()


@models("os.getenv")
def _getenv(m: Machine, call: Call) -> Value:
    return variable(m, call.get(0), call.get(1, "default"))


@models("os.putenv")
def _putenv(m: Machine, call: Call) -> Value:
    set_variable(m, call.get(0), call.get(1), call.site)
    return None


def note_child_process(m: Machine) -> None:
    """A late CUDA_VISIBLE_DEVICES still works for a process that starts after it."""
    m.events = [e for e in m.events if not (isinstance(e, VisibleDevicesSet) and e.point.entry == m.entry)]


# Several processes


@models("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _spawn(m: Machine, call: Call) -> Value:
    note_child_process(m)
    run_in_child(m, call.get(0, "fn"), [rank(m, "local_rank")], call.get(1, "args"), call)
    return None


def run_in_child(m: Machine, function: Value, first: list[Value], given: Value, call: Call) -> None:
    """Run a function in another process, whose changes this one does not see."""
    entries, exact = ((), True) if given is None else containers.elements(m, given, call.site)
    inner = Call(call.site, [*first, *(m.narrow(value) for _, value in entries if exact)])
    inner.open_args, inner.open_keywords = not exact, "kwargs" in call.keywords
    mark, ended = len(m.trail), m.ended
    m.set(m.host, _FIRST_USE, (FALSE, call.site))
    calls.invoke(m, function, inner)
    m.undo(mark)
    m.ended = ended


@models("torch.distributed.init_process_group")
def _init_process_group(m: Machine, call: Call) -> Value:
    def name_of(backend: Value) -> Value:
        if isinstance(backend, Unknown) and backend.source == "option" and backend.default == "nccl":
            return m.choose(facts.equals(m, backend, "nccl"), Marker("nccl", call.site), Marker("", call.site))
        is_nccl = backend == "nccl" or getattr(backend, "name", "") == "torch.distributed.Backend.NCCL"
        return Marker("nccl" if is_nccl else "", call.site)

    m.write(m.host, _BACKEND, m.map(call.get(0, "backend"), name_of), None)
    return None


@models("torch.distributed.new_group")
def _new_group(m: Machine, call: Call) -> Value:
    return Marker("nccl", call.site) if call.get(2, "backend") == "nccl" else Unknown()


@models("torch.distributed.get_rank")
def _get_rank(m: Machine, call: Call) -> Value:
    return rank(m, "rank")


@models("torch.distributed.is_initialized")
def _is_initialised(m: Machine, call: Call) -> Value:
    started = m.where(m.read(m.host, _BACKEND, None), bool)
    return truth.as_value(m, started if _BACKEND in m.host.cells else facts.ask(m, rank(m, "rank"), "#started"))


@models(*cuda.COLLECTIVES, prefix="torch.distributed.")
def _collective(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    position, keyword = cuda.COLLECTIVES[name]
    backend = m.read(m.host, _BACKEND, None)
    in_group = call.keywords.get("group") is not None or len(call.args) > position + 2 - (name == "all_gather")
    if isinstance(group := call.keywords.get("group"), Marker):
        backend, in_group = group, False
    if backend is not None and not in_group and not call.open_keywords:
        operand = Operand(tensors.view(m, call.get(position, keyword)), call.node_of(position, keyword))
        m.emit(Collective(m.point(call.site), name, operand, backend))
        if name == "all_gather" and isinstance(outputs := call.get(0, "tensor_list"), Seq):
            operand = Operand(tensors.view(m, m.one_of(outputs.contents[0])), call.node_of(0), nested=True)
            m.emit(Collective(m.point(call.site), name, operand, backend))
    return Unknown()


def every_rank_on_first_gpu(m: Machine, target: Value) -> bool:
    """Whether processes other than the first can be here, and all name GPU 0."""
    if m.read(m.host, _BACKEND, None) is None or _MASK in m.host.cells:
        return False
    others = m.logic.both(facts.exceeds(m, rank(m, "rank"), 0), facts.exceeds(m, rank(m, "local_rank"), 0))
    on_first = m.where(target, lambda one: isinstance(one, DeviceValue) and one.device == Device("cuda", 0))
    started = m.where(m.read(m.host, _BACKEND, None), bool)
    return m.possible(m.logic.both(m.logic.both(others, on_first), started))
