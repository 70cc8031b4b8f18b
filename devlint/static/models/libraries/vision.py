"""The models, datasets and transforms of torchvision and timm."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.interpreter.heap import Function, Handle, Instance, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Value, alternatives
from devlint.static.models.pytorch import data, factories, stand_ins, tensors
from devlint.static.trace.events import Operand
from devlint.static.trace.values import SOME

_PAIRED_DATASETS = ("MNIST", "CIFAR10", "CIFAR100", "ImageFolder", "ImageNet", "SVHN", "STL10", "FakeData", "LSUN")


class _Transform(Handle):
    """One that makes tensors, or that has a step of the project's own which may move them."""

    may_move = False

    def call(self, m: Machine, call: Call) -> Value:
        return MISSING if self.may_move else factories.on_cpu(m, call)


@models(*libraries.MODEL_BUILDERS)
def _model(m: Machine, call: Call) -> Value:
    builds = "Weights" not in call.name and call.name.split(".")[-2] in ("models", "timm")
    return stand_ins.LibraryModel(m, call) if builds else MISSING


@models("torch.hub.load")
def _from_hub(m: Machine, call: Call) -> Value:
    """Only torchvision's models are known: others may place themselves, and move their input."""
    source = call.get(0, "repo_or_dir")
    is_known = isinstance(source, str) and source.partition(":")[0] == "pytorch/vision"
    return stand_ins.LibraryModel(m, call) if is_known and "weight" not in str(call.get(1, "model")) else Unknown()


def _may_move(m: Machine, step: Value) -> bool:
    if isinstance(step, _Transform):
        return step.may_move
    code = step.cls if isinstance(step, Instance) else step if isinstance(step, Function) else None
    return code is not None and m.domain.may_move(code.node.body)


@models("torchvision.datasets.[A-Z]*", "torchvision.datasets.*.[A-Z]*")
def _dataset(m: Machine, call: Call) -> Value:
    if any(_may_move(m, one) for value in call.values() for _, one in alternatives(value)):
        return Unknown()
    dataset = data.CpuDataset(m.guard, call.site)
    dataset.gives_pairs = call.name.endswith(_PAIRED_DATASETS)
    return dataset


@models(
    "*.Compose", "*.Lambda", *(f"*.{name}" for name in libraries.TO_TENSOR_TRANSFORMS), prefix="torchvision.transforms"
)
def _transform(m: Machine, call: Call) -> Value:
    given = call.get(0, "transforms", "lambd")
    steps = given.values() if isinstance(given, Seq) else [given]
    transform = _Transform(m.guard, call.site)
    transform.may_move = any(_may_move(m, step) for step in steps)
    converts = call.name.endswith("ToTensor") or any(isinstance(step, _Transform) for step in steps)
    return transform if transform.may_move or converts else Unknown()


@models(*libraries.BOX_OPERATIONS, prefix="torchvision.ops.")
@models(*libraries.BOX_OPERATIONS, prefix="torchvision.ops.boxes.")
def _on_boxes(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    places = list(enumerate(libraries.BOX_OPERATIONS[name]))
    for at, key in places:
        if key != "boxes" or not at:  # The boxes of a region may be a list.
            tensors.learn_tensor(call.get(at, key))
    operands = [Operand(tensors.view(m, call.get(at, key)), call.node_of(at, key)) for at, key in places]
    return tensors.reshape(m, tensors.combine(m, call.site, f"`{name}`", operands), lambda rank: SOME, "")
