"""Datasets and data loaders."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes, containers, syntax, truth
from devlint.static.interpreter.conditions import FALSE, TRUE
from devlint.static.interpreter.heap import Instance, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import CPU, SOME, Api, Array, Choice, DeviceValue, Origin, Tensor, Value
from devlint.static.models.pytorch import host, indexing, tensors
from devlint.static.trace.events import CudaUsed, Drawn, HostUse, Operand

_PREFIX = "torch.utils.data."
CLASSES = frozenset(_PREFIX + name for name in ("Dataset", "IterableDataset", "TensorDataset", "Subset", "DataLoader"))
CPU_DATASET = _PREFIX + "#cpu"  # A library's dataset, which reads files into CPU tensors.
_PLACING = frozenset(["to", "cuda", "tensor", "as_tensor"])
_LOADER_OPTIONS = {"shuffle": 2, "sampler": 3, "num_workers": 5, "collate_fn": 6, "pin_memory": 7, "generator": None}


def initialise(m: Machine, instance: Instance, call: Call) -> None:
    name = instance.api.removeprefix(_PREFIX)
    if name == "TensorDataset":
        instance.cells["tensors"] = Unknown() if call.open_args else m.seq(call.args, "tuple")
    elif name in ("Subset", "DataLoader"):
        instance.cells["dataset"] = call.get(0, "dataset")
    if name == "DataLoader":
        for option, position in _LOADER_OPTIONS.items():
            instance.derived["#" + option] = call.get(
                position, option, default=Unknown() if call.open_keywords else None
            )
        instance.derived["#forks"] = not call.has(None, "multiprocessing_context")
        instance.derived["#unbatched"] = call.get(1, "batch_size", default=1) is None and not call.has(
            4, "batch_sampler"
        )
        instance.site = call.site
        dataset = instance.cells["dataset"]
        if (
            m.entry.number
            and isinstance(dataset, Instance)
            and dataset.cls
            and syntax.summarise(dataset.cls.node.body).calls & _PLACING
        ):
            batch(m, instance, call.site)  # Library code builds loaders for others to read.


@models("torch.utils.data.random_split")
def _random_split(m: Machine, call: Call) -> Value:
    return m.seq([call.get(0, "dataset")], exact=False)


@models("torch.multiprocessing.set_start_method", "multiprocessing.set_start_method")
def _set_start_method(m: Machine, call: Call) -> Value:
    m.memo["spawns"] = call.get(0, "method") != "fork"
    return None


def sample(m: Machine, dataset: Value, site: Site) -> Value:
    if isinstance(dataset, Choice):
        return m.each(dataset, lambda one: sample(m, one, site))
    if not isinstance(dataset, Instance):
        return containers.item(m, dataset, Unknown("data", role="number"), site)
    if (own := classes.method_of(m, dataset, "__getitem__")) is not None:
        return calls.invoke(m, own, Call(site, [Unknown("data", role="number")]))
    if classes.method_of(m, dataset, "__iter__") is not None:
        return m.one_of(containers.elements(m, dataset, site)[0])
    if isinstance(columns := dataset.cells.get("tensors"), Seq):
        return m.seq([indexing.row(m, column) for _, column in columns.contents[0]], "tuple")
    if dataset.api == CPU_DATASET:
        image = Unknown(role="batch")
        image.view = Tensor(CPU, SOME, Origin("loader", dataset.site, dataset.site))
        return m.seq([image, Unknown("data", role="number")], "tuple", exact=dataset.derived["#pairs"])
    return sample(m, dataset.cells["dataset"], site) if "dataset" in dataset.cells else Unknown()


def batch(m: Machine, loader: Instance, site: Site) -> Value:
    options = loader.derived
    if "#forks" not in options:
        return Unknown()
    dataset, collate, guard = m.read(loader, "dataset"), options["#collate_fn"], m.guard
    _note_shuffling(m, loader, site)
    workers = options["#num_workers"]
    in_workers = m.where(workers, lambda one: truth.of(m, one) if isinstance(one, int) or _is_option(one) else FALSE)
    outer, known = m.worker, len(m.events)
    if options["#forks"] and not m.memo.get("spawns") and m.possible(in_workers):
        m.worker = (loader.site, in_workers)
    one = sample(m, dataset, site)
    default = Tensor(CPU, SOME, Origin("loader", loader.site, loader.site, m.entry.number))
    on_cpu = in_workers == TRUE or options["#pin_memory"] is True or _reads_to_cpu(m, dataset)
    if host.default_device(m) != host.DEFAULT:
        result: Value = Unknown()
    elif options["#unbatched"]:
        result = one if collate is None else calls.invoke(m, collate, Call(site, [one]))
    elif collate is None:
        result = _collate(m, one, default, on_cpu, 0)
    elif (isinstance(collate, Unknown) and collate.derived.get("#cpu")) or (
        isinstance(collate, Api) and collate.name.startswith(libraries.CPU_DATA)
    ):
        result = _collate(m, Unknown(), default, True, 0)
    else:
        result = calls.invoke(m, collate, Call(site, [m.seq([one], exact=False)]))
    for part in _tensors_in(one) if m.worker is not None else ():
        on_cuda = m.where(part, lambda t: isinstance(t, Tensor) and t.device.kind == "cuda")
        if on_cuda != FALSE and len(m.events) == known:
            m.emit(CudaUsed(m.point(loader.site), "a dataset on the GPU", m.worker, False, on_cuda))
    m.worker, m.guard = outer, guard
    m.guard = m.logic.both(guard, m.where(options["#pin_memory"], lambda one: one is True))
    for part in _tensors_in(result) if m.guard != FALSE else ():
        m.emit(HostUse(m.point(site), "pin", "DataLoader(pin_memory=True)", Operand(part, None)))
    m.guard = guard
    return result


@models("torch.utils.data.default_collate", "torch.utils.data.dataloader.default_collate")
def _default_collate(m: Machine, call: Call) -> Value:
    one = m.one_of(containers.elements(m, call.get(0, "batch"), call.site)[0])
    return _collate(m, one, Tensor(CPU, SOME, Origin("loader", call.site, call.site, m.entry.number)), False, 0)


def _is_option(value: Value) -> bool:
    return isinstance(value, Unknown) and (
        value.source == "option" or (isinstance(value.default, int) and value.default > 0)
    )


def _reads_to_cpu(m: Machine, dataset: Value) -> bool:
    """Whether what a dataset gives is on the CPU even where its making was not followed."""

    def test(one: Value) -> bool:
        if not isinstance(one, Instance):
            return False
        if one.cls is None:
            return one.api == CPU_DATASET or ("dataset" in one.cells and _reads_to_cpu(m, one.cells["dataset"]))
        summaries = [syntax.summarise(ancestor.node.body) for ancestor in classes.lineage(m, one.cls).order]
        holds_unknown_tensors = any(isinstance(v, Unknown) and v.source == "input" for v in one.cells.values())
        return not holds_unknown_tensors and not any(summary.moves for summary in summaries)

    return all(test(one) for _, one in alternatives(dataset))


def _collate(m: Machine, value: Value, default: Tensor, on_cpu: bool, depth: int) -> Value:
    if isinstance(value, Choice):
        return m.map(value, lambda one: _collate(m, one, default, on_cpu, depth))
    if isinstance(value, Tensor | Parameter):
        return tensors.change(m, tensors.view(m, value), lambda tensor: _stacked(tensor, default, on_cpu))
    if isinstance(value, float) or (isinstance(value, Array) and value.float64):
        return default._replace(dtype="float64")
    if isinstance(value, int | Array) or (isinstance(value, Unknown) and value.role in ("number", "host")):
        return default
    if isinstance(value, Seq) and value.contents[1] and depth < 3:
        return m.seq([_collate(m, one, default, on_cpu, depth + 1) for _, one in value.contents[0]])
    if isinstance(value, Table) and depth < 3:
        table = Table(m.guard)
        table.cells = {key: _collate(m, one, default, on_cpu, depth + 1) for key, one in value.cells.items()}
        return table
    if isinstance(value, Unknown) and value.view is not None and value.role == "batch" and depth:
        return default
    if isinstance(value, Unknown) and value.view is not None:
        return tensors.wrap(tensors.change(m, value.view, lambda t: _stacked(t, default, on_cpu)), value.sure)
    if not on_cpu or not isinstance(value, Unknown | Seq):
        return value if isinstance(value, str) else Unknown()
    unknown = tensors.wrap(default, sure=True)
    unknown.role = "batch"
    return unknown


def _stacked(tensor: Tensor, default: Tensor, on_cpu: bool) -> Value:
    rank = SOME if tensor.rank is None or tensor.rank == SOME else tensor.rank + 1
    if tensor.device == CPU or (on_cpu and tensor.device.kind == "unknown"):
        return default._replace(dtype=tensor.dtype, rank=rank)
    return Tensor(tensor.device, rank, tensor.origin, tensor.dtype)


def _tensors_in(value: Value) -> list[Value]:
    if isinstance(value, Seq):
        return [part for _, one in value.contents[0] for part in _tensors_in(one)]
    if isinstance(value, Table):
        return [part for one in value.cells.values() for part in _tensors_in(one)]
    return [value] if tensors.devices_of(value) else []


def _note_shuffling(m: Machine, loader: Instance, site: Site) -> None:
    """The random sampler draws on the default device, with a CPU generator unless it is given one."""
    if loader.derived["#shuffle"] is not True:
        return
    where = m.host.cells.get("default set at", loader.site)
    drawn = m.map(
        host.default_device(m),
        lambda d: Tensor(d.device, 1, Origin("chosen", where)) if isinstance(d, DeviceValue) else None,
    )
    given = loader.derived["#generator"]
    generator = Tensor(CPU, 1, Origin("factory", loader.site)) if given is None else host.generator_device(m, given)
    if generator is not None and tensors.devices_of(drawn) != tensors.devices_of(generator):
        m.emit(Drawn(m.point(site), "shuffling", drawn, generator, sampler=True))
