"""Datasets and data loaders."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes, containers, syntax, truth
from devlint.static.interpreter.conditions import FALSE, FLAG, TRUE
from devlint.static.interpreter.heap import NUMBER, Instance, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, models, models_class
from devlint.static.interpreter.values import MISSING, Api, Choice, Value, alternatives
from devlint.static.models.pytorch import host, indexing, process, tensors
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import CudaUsed, Drawn, HostUse, Operand
from devlint.static.trace.evidence import about
from devlint.static.trace.values import CPU, SOME, Array, Origin, Parameter, Tensor, devices_of

_PLACING = frozenset(["to", "cuda", "tensor", "as_tensor"])
_LOADER_OPTIONS = {"shuffle": 2, "num_workers": 5, "collate_fn": 6, "pin_memory": 7, "generator": None}
_SPAWNS = Slot[Value](False)  # In the process: new ones are not forked.


@models_class("Dataset", "IterableDataset", "TensorDataset", "Subset", prefix="torch.utils.data.")
class Dataset(Instance):
    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__" and self.base.endswith(".TensorDataset"):
            self.cells["tensors"] = Unknown() if call.open_args else m.seq(call.args, "tuple")
        elif name == "__init__" and self.base.endswith(".Subset"):
            self.cells["dataset"] = call.get(0, "dataset")
        return MISSING

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return sample(m, self, site)

    def elements(self, m: Machine, site: Site) -> Elements:
        return ((TRUE, sample(m, self, site)),), False


class CpuDataset(Dataset):
    """A library's dataset, which reads files into CPU tensors."""

    gives_pairs = False


@models_class("torch.utils.data.DataLoader")
class Loader(Instance):
    options: dict[str, Value] | None = None
    forks = True
    batched = True

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "__init__":
            return MISSING
        self.site = call.site
        dataset = self.cells["dataset"] = call.get(0, "dataset")
        self.options = {
            option: call.get(position, option, default=Unknown() if call.open_keywords else None)
            for option, position in _LOADER_OPTIONS.items()
        }
        self.forks = not call.has(None, "multiprocessing_context")
        self.batched = call.get(1, "batch_size", default=1) is not None or call.has(4, "batch_sampler")
        cls = dataset.cls if isinstance(dataset, Instance) else None
        if m.entry and cls and syntax.summarise(cls.node.body).calls & _PLACING:
            self.elements(m, call.site)  # Library code builds loaders for others to read.
        return None

    def elements(self, m: Machine, site: Site) -> Elements:
        return ((TRUE, _batch(m, self, self.options, site) if self.options else Unknown()),), False


@models("torch.utils.data.random_split")
def _random_split(m: Machine, call: Call) -> Value:
    return m.seq([call.get(0, "dataset")], exact=False)


@models("torch.multiprocessing.set_start_method", "multiprocessing.set_start_method")
def _set_start_method(m: Machine, call: Call) -> Value:
    m.write(m.process, _SPAWNS, call.get(0, "method") != "fork", False)
    return None


def sample(m: Machine, dataset: Value, site: Site) -> Value:
    if isinstance(dataset, Choice):
        return m.each(dataset, lambda one: sample(m, one, site))
    if not isinstance(dataset, Instance):
        return containers.item(m, dataset, Unknown("data", role=NUMBER), site)
    if (own := classes.method_of(m, dataset, "__getitem__")) is not None:
        return calls.invoke(m, own, Call(site, [Unknown("data", role=NUMBER)]))
    if classes.method_of(m, dataset, "__iter__") is not None:
        return m.one_of(containers.elements(m, dataset, site)[0])
    if isinstance(columns := dataset.cells.get("tensors"), Seq):
        return m.seq([indexing.row(m, column) for column in columns.values()], "tuple")
    if isinstance(dataset, CpuDataset):
        image = Unknown(role=roles.BATCH)
        about(image).view = Tensor(CPU, SOME, Origin("loader", dataset.site, dataset.site))
        return m.seq([image, Unknown("data", role=NUMBER)], "tuple", exact=dataset.gives_pairs)
    return sample(m, dataset.cells["dataset"], site) if "dataset" in dataset.cells else Unknown()


def _batch(m: Machine, loader: Loader, options: dict[str, Value], site: Site) -> Value:
    dataset, guard = m.read(loader, "dataset"), m.guard
    if options["shuffle"] is True:
        _note_shuffling(m, loader, options["generator"], site)
    workers = options["num_workers"]
    in_workers = m.where(workers, lambda one: truth.of(m, one) if isinstance(one, int) or _is_option(one) else FALSE)
    # A start method that is set under a condition that was not understood is taken to be set.
    spawns = m.logic.for_some(m.where(m.read(m.process, _SPAWNS, False), bool), FLAG)
    forked = m.logic.unless(in_workers, spawns) if loader.forks else FALSE
    worker = (loader.site, forked) if m.possible(forked) else process.WORKER.of(m.process)
    with process.holding(m, process.WORKER, worker):
        one = sample(m, dataset, site)
        on_cpu = in_workers == TRUE or options["pin_memory"] is True or _reads_to_cpu(m, dataset)
        result = _collated(m, loader, options["collate_fn"], one, on_cpu, site)
    for part in _tensors_in(one) if worker is not None else ():
        on_cuda = m.where(part, lambda t: isinstance(t, Tensor) and t.device.kind == "cuda")
        if on_cuda != FALSE:
            m.emit(CudaUsed(point(m, loader.site), "a dataset on the GPU", worker, False, on_cuda))
    m.guard = m.logic.both(guard, m.where(options["pin_memory"], lambda one: one is True))
    for part in _tensors_in(result) if m.guard != FALSE else ():
        m.emit(HostUse(point(m, site), "pin", "DataLoader(pin_memory=True)", Operand(part, None)))
    m.guard = guard
    return result


def _collated(m: Machine, loader: Loader, collate: Value, one: Value, on_cpu: bool, site: Site) -> Value:
    default = Tensor(CPU, SOME, Origin("loader", loader.site, loader.site, m.entry))
    if process.default_device(m) != process.DEFAULT:
        return Unknown()
    if not loader.batched:
        return one if collate is None else calls.invoke(m, collate, Call(site, [one]))
    if collate is None:
        return _collate(m, one, default, on_cpu, 0)
    from_library = isinstance(collate, Api) and collate.name.startswith(libraries.CPU_DATA)
    if from_library or (isinstance(collate, Unknown) and about(collate).collates_on_cpu):
        return _collate(m, Unknown(), default, True, 0)
    return calls.invoke(m, collate, Call(site, [m.seq([one], exact=False)]))


@models(*(prefix + "*" for prefix in libraries.CPU_DATA))
def collator(m: Machine, call: Call) -> Value:
    made = Unknown()
    about(made).collates_on_cpu = True
    return made


@models("torch.utils.data.default_collate", "torch.utils.data.dataloader.default_collate")
def _default_collate(m: Machine, call: Call) -> Value:
    one = m.one_of(containers.elements(m, call.get(0, "batch"), call.site)[0])
    return _collate(m, one, Tensor(CPU, SOME, Origin("loader", call.site, call.site, m.entry)), False, 0)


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
            return isinstance(one, CpuDataset) or ("dataset" in one.cells and _reads_to_cpu(m, one.cells["dataset"]))
        bodies = [ancestor.node.body for ancestor in classes.lineage(m, one.cls).order]
        holds_unknown_tensors = any(isinstance(v, Unknown) and v.source == "input" for v in one.cells.values())
        return not holds_unknown_tensors and not any(map(m.domain.may_move, bodies))

    return all(test(one) for _, one in alternatives(dataset))


def _collate(m: Machine, value: Value, default: Tensor, on_cpu: bool, depth: int) -> Value:
    if isinstance(value, Choice):
        return m.map(value, lambda one: _collate(m, one, default, on_cpu, depth))
    if isinstance(value, (Tensor, Parameter)):
        return tensors.change(m, tensors.view(m, value), lambda tensor: _stacked(tensor, default, on_cpu))
    if isinstance(value, float) or (isinstance(value, Array) and value.float64):
        return default._replace(dtype="float64")
    if isinstance(value, (int, Array)) or (isinstance(value, Unknown) and value.role in (NUMBER, roles.HOST)):
        return default
    if isinstance(value, Seq) and value.contents[1] and depth < 3:
        return m.seq([_collate(m, one, default, on_cpu, depth + 1) for one in value.values()])
    if isinstance(value, Table) and depth < 3:
        table = Table(m.guard)
        table.cells = {key: _collate(m, one, default, on_cpu, depth + 1) for key, one in value.cells.items()}
        return table
    if isinstance(value, Unknown) and about(value).view is not None and value.role is roles.BATCH and depth:
        return default
    if isinstance(value, Unknown) and about(value).view is not None:
        stacked = tensors.change(m, about(value).view, lambda tensor: _stacked(tensor, default, on_cpu))
        return tensors.wrap(stacked, about(value).sure)
    if not on_cpu or not isinstance(value, (Unknown, Seq)):
        return value if isinstance(value, str) else Unknown()
    unknown = tensors.wrap(default, sure=True)
    unknown.role = roles.BATCH
    return unknown


def _stacked(tensor: Tensor, default: Tensor, on_cpu: bool) -> Value:
    rank = SOME if tensor.rank is None or tensor.rank == SOME else tensor.rank + 1
    if tensor.device == CPU or (on_cpu and tensor.device.kind == "unknown"):
        return default._replace(dtype=tensor.dtype, rank=rank)
    return Tensor(tensor.device, rank, tensor.origin, tensor.dtype)


def _tensors_in(value: Value) -> list[Value]:
    if isinstance(value, (Seq, Table)):
        return [part for one in value.values() for part in _tensors_in(one)]
    return [value] if devices_of(value) else []


def _note_shuffling(m: Machine, loader: Loader, given: Value, site: Site) -> None:
    """The random sampler draws on the default device, with a CPU generator unless it is given one."""
    where = process.DEFAULT_SET_AT.of(m.process) or loader.site
    drawn = tensors.on(m, process.default_device(m), 1, Origin("chosen", where))
    generator = Tensor(CPU, 1, Origin("factory", loader.site)) if given is None else host.generator_device(m, given)
    if generator is not None and devices_of(drawn) != devices_of(generator):
        m.emit(Drawn(point(m, site), "shuffling", drawn, generator, sampler=True))
