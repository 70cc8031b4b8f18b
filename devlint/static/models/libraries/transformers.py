"""Hugging Face's models, tokenizers and trainers."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import truth
from devlint.static.interpreter.conditions import FALSE
from devlint.static.interpreter.heap import OPENED, Handle, Instance, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models, models_class
from devlint.static.interpreter.values import MISSING, Method, Value, among
from devlint.static.models.libraries import frameworks
from devlint.static.models.pytorch import devices, modules, process, stand_ins, tensors, weights
from devlint.static.trace import roles
from devlint.static.trace.values import CPU, SOME, Origin, Tensor, devices_of

_ENCODES = frozenset(["__call__", "encode", "encode_plus", "batch_encode_plus", "apply_chat_template", "pad"])
_RUNS = frozenset(["train", "evaluate", "predict"])
_KEEPS_MODEL = frozenset(["save_model", "save_state", "log", "log_metrics", "save_metrics", "push_to_hub"])


class _Pretrained(stand_ins.StandIn, modules.ModuleWithDevice):
    """It moves `attention_mask` itself, and most kinds move `labels`."""

    named_inputs = libraries.MODEL_INPUTS - {"attention_mask", "labels"}
    has_encoder = False  # Without one, `generate` moves its inputs.

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        is_known = name in ("generate", "save_pretrained", "resize_token_embeddings", "gradient_checkpointing_enable")
        return Method(self, name) if is_known else super().attribute(m, name, node)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "generate" and self.has_encoder:
            return super().method(m, "forward", call)
        if name == "generate":
            given = tensors.first_tensor(m, [*call.values(), call.spread])
            return tensors.wrap(tensors.reshape(m, given, lambda rank: None), sure=True)
        if name in ("save_pretrained", "resize_token_embeddings", "gradient_checkpointing_enable"):
            return Unknown()
        return super().method(m, name, call)


class _Tokenizer(Handle):
    def method(self, m: Machine, name: str, call: Call) -> Value:
        return self.call(m, call) if name in _ENCODES else Unknown()

    def call(self, m: Machine, call: Call) -> Value:
        # A processor leaves images where they are.
        given = (tensors.view(m, one) for value in call.values() for one in weights.members(value))
        follows = any(device.kind not in ("cpu", "unknown") for one in given for device in devices_of(one))
        placed = "device" in call.keywords or process.default_device(m) != process.DEFAULT
        if placed or (follows and self.base != "tokenizer") or call.keywords.get("return_tensors") != "pt":
            return Unknown()
        encoding = tensors.wrap(Tensor(CPU, SOME, Origin("loader", call.site, call.site, m.entry)), sure=True)
        encoding.role = roles.BATCH
        return encoding


@models("transformers.*Tokenizer", "transformers.*TokenizerFast")
def _tokenizer(m: Machine, call: Call) -> Value:
    return _Tokenizer(m.guard, call.site, "tokenizer")


@models("transformers.*.from_pretrained", "transformers.*.from_config")
def _from_pretrained(m: Machine, call: Call) -> Value:
    cls = call.name.split(".")[-2]
    if "Tokenizer" in cls:
        return _tokenizer(m, call)
    if "Processor" in cls or "FeatureExtractor" in cls:
        return Unknown() if "device" in call.keywords else _Tokenizer(m.guard, call.site)
    return _model(m, cls, call) if "Model" in cls or "For" in cls else MISSING


@models("transformers.*Model", "transformers.*For[A-Z]*")
def _constructed(m: Machine, call: Call) -> Value:
    cls = call.name.rpartition(".")[2]
    is_model = cls[0].isupper() and not cls.startswith(("DataCollator", "PreTrained", "TF", "Flax"))
    return _model(m, cls, call) if is_model and len(call.values()) == 1 else MISSING


def _model(m: Machine, cls: str, call: Call) -> Value:
    if call.open_keywords or not libraries.PLACING_KEYWORDS.isdisjoint(call.keywords):
        return Unknown(role=roles.MODULE)
    model = _Pretrained(m, call)
    model.has_encoder = any(family in cls for family in libraries.ENCODER_DECODERS)
    if cls.startswith(libraries.LEAVE_LABELS):
        model.named_inputs |= {"labels"}
    return model


class _Arguments(Instance):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return self.derived.setdefault(name, Unknown("option", name))


@models("transformers.*TrainingArguments")
def _arguments(m: Machine, call: Call) -> Value:
    arguments = _Arguments(m.guard, call.site)
    on_cpu = m.logic.either(*(truth.of(m, call.get(None, name)) for name in ("use_cpu", "no_cuda")))
    arguments.cells["device"] = m.choose(on_cpu, process.DEFAULT, frameworks.device_of("Trainer"))
    if call.has(None, "fsdp", "deepspeed") and on_cpu == FALSE:
        arguments.cells["device"] = devices.UNKNOWN_DEVICE
    return arguments


class _SomeModel(stand_ins.StandIn, modules.ModuleWithDevice):
    """The model that a trainer's methods get, where no line in sight says which."""

    checks_input = False


@models_class("Trainer", "Seq2SeqTrainer", "trainer.Trainer", prefix="transformers.")
class _Trainer(frameworks.Driven):
    """It moves the model as it is built, and never moves it back."""

    hooks = frozenset(["compute_loss", "training_step", "prediction_step"])
    target: Value = devices.UNKNOWN_DEVICE

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return Method(self, name) if name in _RUNS or name in _KEEPS_MODEL else MISSING

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__":
            OPENED.set(m, self, True)
            process.forget_current_gpu(m)
            known = among(call.get(1, "args"), _Arguments)
            self.cells["model"] = call.get(0, "model") or Unknown()
            self.target = known[0].cells["device"] if known else frameworks.device_of("Trainer")
        elif name not in _RUNS:
            return Unknown() if name in _KEEPS_MODEL else MISSING
        frameworks.place(m, self.cells.get("model"), self.target, call.site if name in _RUNS else self.site)
        if name in _RUNS and self.cls is not None:
            m.program.driven.add((self.cls, "train"))
            self._run_hooks(m, self.cells.get("model"), self.target, call.site)
        return Unknown()

    def drive(self, m: Machine, site: Site) -> None:
        if (self.cls, "train") not in m.program.driven:
            model, target = _SomeModel(m, Call(site, [])), frameworks.device_of("Trainer", supposed=True)
            frameworks.place(m, model, target, site)
            m.set(self, "model", model)
            self._run_hooks(m, model, target, site)

    def _run_hooks(self, m: Machine, model: Value, target: Value, site: Site) -> None:
        hooks = frameworks.Hooks(m, self, site)
        for hook in sorted(self.hooks):
            hooks.run(hook, [model, frameworks.some_batch(m, target, site)])
