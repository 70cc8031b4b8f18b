"""Hugging Face's models and tokenizers."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.interpreter.heap import Handle, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Value
from devlint.static.models.pytorch import modules, process, stand_ins, tensors
from devlint.static.trace import roles
from devlint.static.trace.values import CPU, SOME, Origin, Tensor


class _Pretrained(stand_ins.StandIn, modules.ModuleWithDevice):
    runs_through = "generate"


class _Tokenizer(Handle):
    def method(self, m: Machine, name: str, call: Call) -> Value:
        return self.call(m, call) if name in ("__call__", "encode", "encode_plus", "batch_encode_plus") else Unknown()

    def call(self, m: Machine, call: Call) -> Value:
        placed = "device" in call.keywords or process.default_device(m) != process.DEFAULT
        if placed or call.keywords.get("return_tensors") != "pt":
            return Unknown()
        encoding = tensors.wrap(Tensor(CPU, SOME, Origin("loader", call.site, call.site, m.entry)), sure=True)
        encoding.role = roles.BATCH
        return encoding


@models("transformers.*.from_pretrained")
def _from_pretrained(m: Machine, call: Call) -> Value:
    cls = call.name.split(".")[-2]
    if "Tokenizer" in cls or "Processor" in cls:
        return _Tokenizer(m.guard, call.site)
    if "Model" not in cls and "For" not in cls:
        return MISSING
    if call.open_keywords or not libraries.PLACING_KEYWORDS.isdisjoint(call.keywords):
        return Unknown(role=roles.MODULE)
    return _Pretrained(m, call)
