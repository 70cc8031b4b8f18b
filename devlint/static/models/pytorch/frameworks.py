"""What the common frameworks build and move."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.interpreter import calls, escapes, syntax
from devlint.static.interpreter.heap import CONTENTS, Function, Instance, Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, Model
from devlint.static.interpreter.values import CPU, SOME, SOME_TENSOR, Device, DeviceValue, Method, Origin, Tensor, Value
from devlint.static.models.pytorch import (
    construction,
    data,
    devices,
    factories,
    forward,
    host,
    moves,
    optimizers,
    tensors,
    weights,
)

_LAUNCHERS = frozenset(["accelerate.Accelerator", "lightning.Fabric"])
_PLACING_METHODS = frozenset(
    ["prepare", "prepare_model", "prepare_data_loader", "setup", "setup_module", "setup_dataloaders", "to_device"]
)
_PAIRED_DATASETS = ("MNIST", "CIFAR10", "CIFAR100", "ImageFolder", "ImageNet", "SVHN", "STL10", "FakeData", "LSUN")


def model_for(name: str) -> Model | None:
    parts = name.split(".")
    if name in _LAUNCHERS:
        return _launcher
    if parts[0] == "transformers" and parts[-1] == "from_pretrained":
        if "Tokenizer" in parts[-2] or "Processor" in parts[-2]:
            return lambda m, call: Instance(m.guard, None, "#tokenizer", call.site)
        return _pretrained if "Model" in parts[-2] or "For" in parts[-2] else None
    if name.startswith(libraries.MODEL_BUILDERS) and "Weights" not in name and parts[-2] in ("models", "timm"):
        return _built_model
    if name == "torch.hub.load":
        return _from_hub
    if name.startswith("torchvision.datasets.") and parts[-1][0].isupper():
        return _dataset
    if name.startswith("torchvision.transforms.") and parts[-1] in (
        *libraries.TO_TENSOR_TRANSFORMS,
        "Compose",
        "Lambda",
    ):
        return _transform
    if name.startswith(libraries.CPU_DATA):
        return _collator
    if parts[0] == "torchmetrics" and parts[-1] in libraries.STATEFUL_METRICS:
        return lambda m, call: construction.stand_in(m, "#metric", call, checks_input=True)
    if parts[0] == "sklearn" and parts[-1][0].isupper():
        return lambda m, call: Instance(m.guard, None, "#estimator", call.site)
    return _subplots if name in ("matplotlib.pyplot.subplots", "matplotlib.pyplot.subplot") else None


def _launcher(m: Machine, call: Call) -> Value:
    host.forget_current_gpu(m)
    if call.open_keywords or call.get(None, "accelerator") == "cpu" or call.has(None, "cpu", "device_placement"):
        return Unknown()
    launcher = Instance(m.guard, None, "#launcher", call.site)
    launcher.cells["device"] = DeviceValue(Device("symbolic", Unknown("option", "device", "device")))
    return launcher


def _pretrained(m: Machine, call: Call) -> Value:
    if call.open_keywords or not libraries.PLACING_KEYWORDS.isdisjoint(call.keywords):
        return Unknown(role="module")
    return construction.stand_in(m, "#pretrained", call, checks_input=True)


def _built_model(m: Machine, call: Call) -> Value:
    return construction.stand_in(m, "#built", call, checks_input=True)


def _from_hub(m: Machine, call: Call) -> Value:
    """Only torchvision's models are known: others may place themselves, and move their input."""
    source = call.get(0, "repo_or_dir")
    is_known = isinstance(source, str) and source.partition(":")[0] == "pytorch/vision"
    return _built_model(m, call) if is_known and "weight" not in str(call.get(1, "model")) else Unknown()


def _may_move(step: Value) -> bool:
    """Whether a transform is the project's own, and calls something like a move."""
    if isinstance(step, Instance):
        return step.api == "#moving transform" or (step.cls is not None and syntax.summarise(step.cls.node.body).moves)
    return isinstance(step, Function) and syntax.summarise(step.node.body).moves


def _dataset(m: Machine, call: Call) -> Value:
    if any(_may_move(one) for value in call.values() for _, one in alternatives(value)):
        return Unknown()
    dataset = Instance(m.guard, None, data.CPU_DATASET, call.site)
    dataset.derived["#pairs"] = call.name.endswith(_PAIRED_DATASETS)
    return dataset


def _transform(m: Machine, call: Call) -> Value:
    given = call.get(0, "transforms", "lambd")
    steps = [step for _, step in given.contents[0]] if isinstance(given, Seq) else [given]
    if any(map(_may_move, steps)):
        return Instance(m.guard, None, "#moving transform", call.site)
    converts = call.name.endswith("ToTensor") or any(getattr(step, "api", "") == "#to tensor" for step in steps)
    return Instance(m.guard, None, "#to tensor", call.site) if converts else Unknown()


def _collator(m: Machine, call: Call) -> Value:
    collator = Unknown()
    collator.derived["#cpu"] = True
    return collator


def _subplots(m: Machine, call: Call) -> Value:
    axes = Instance(m.guard, None, "#axes", call.site)
    axes.cells[CONTENTS] = m.seq([axes], exact=False)
    return m.seq([Unknown(), axes], "tuple") if call.name.endswith("s") else axes


def attribute(m: Machine, instance: Instance, name: str) -> Value:
    if instance.api == "#launcher" and not _is_verb(name):
        setting: Value = instance.derived.setdefault(name, Unknown(name=name))
        return setting
    return instance if (instance.api, name) == ("#axes", "flat") else Method(instance, name)


def _is_verb(name: str) -> bool:
    return name in _PLACING_METHODS or name in (
        "backward",
        "gather",
        "gather_for_metrics",
        "accumulate",
        "print",
        "log",
    )


def method(m: Machine, instance: Instance, name: str, call: Call) -> Value:
    if instance.api == "#tokenizer":
        return tokenise(m, call) if name in ("__call__", "encode", "encode_plus", "batch_encode_plus") else Unknown()
    if instance.api != "#launcher":
        return calls.unfollowed(m, call)
    on_device = moves.relocate(m, SOME_TENSOR, instance.cells["device"], call.site)
    if name in ("gather", "gather_for_metrics"):
        return tensors.wrap(tensors.view(m, call.get(0)), sure=False)
    if name not in _PLACING_METHODS:
        return Unknown()
    if call.open_args or call.keywords:
        return calls.unfollowed(m, call)
    prepared = [_prepared(m, value, on_device, call) for value in call.args]
    return prepared[0] if len(prepared) == 1 else m.seq(prepared, "tuple")


def _prepared(m: Machine, value: Value, on_device: Value, call: Call) -> Value:
    """What `prepare` gives back. It may wrap a model, and it mends an optimizer, so neither is the same object."""
    found = [one for _, one in alternatives(value)]
    is_module = any(getattr(one, "is_module", False) or getattr(one, "role", "") == "module" for one in found)
    escapes.escape(m, value, None)
    if isinstance(value, Instance) and is_module:
        value.open = value.derived["#prepared"] = True
        weights.move(m, value, devices.of_tensor(m, on_device), call.site, None)
        return value
    if is_module:
        module = Unknown(role="module")
        module.view = on_device
        weights.of_unknown(m, module)
        return module
    if optimizers.is_one(value) or not any(
        isinstance(one, Instance) and one.api.endswith("DataLoader") for one in found
    ):
        return Unknown()
    loader = tensors.wrap(on_device, sure=True)
    loader.derived["#batches"] = True
    return loader


def tokenise(m: Machine, call: Call) -> Value:
    if (
        call.keywords.get("return_tensors") != "pt"
        or "device" in call.keywords
        or host.default_device(m) != host.DEFAULT
    ):
        return Unknown()
    encoding = tensors.wrap(Tensor(CPU, SOME, Origin("loader", call.site, call.site, m.entry.number)), sure=True)
    encoding.role = "batch"
    return encoding


def call_object(m: Machine, instance: Instance, call: Call) -> Value:
    if instance.is_module:
        return forward.call(m, instance, call)
    if instance.api == "#to tensor":
        return factories.on_cpu(m, call)
    return tokenise(m, call) if instance.api == "#tokenizer" else calls.unfollowed(m, call)
