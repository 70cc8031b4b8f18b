"""torch's attention layers do not read a mask that they know to be causal, so it may be on any device."""

from __future__ import annotations

from typing import NamedTuple

from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import among
from devlint.static.models.pytorch import process
from devlint.static.trace.values import Module, Tensor


class _Mask(NamedTuple):
    position: int
    name: str
    padding_position: int  # The two masks are merged if there is also one for padding.
    padding_name: str
    hint: str  # The argument that says that it is causal.
    encodes: bool = False


_ENCODER = _Mask(1, "src_mask", 2, "src_key_padding_mask", "is_causal", encodes=True)
_DECODER = _Mask(2, "tgt_mask", 4, "tgt_key_padding_mask", "tgt_is_causal")
_MASKS = {
    "Transformer": (
        _Mask(2, "src_mask", 5, "src_key_padding_mask", "src_is_causal", encodes=True),
        _Mask(3, "tgt_mask", 6, "tgt_key_padding_mask", "tgt_is_causal"),
    ),
    "TransformerEncoder": (_ENCODER._replace(name="mask"),),
    "TransformerDecoder": (_DECODER,),
    "TransformerEncoderLayer": (_ENCODER,),
    "TransformerDecoderLayer": (_DECODER,),
}


def without_unread_masks(m: Machine, module: Module, call: Call) -> Call:
    for mask in _MASKS.get(module.kind, ()):
        if _is_unread(m, module, call, mask):
            args = [None if position == mask.position else value for position, value in enumerate(call.args)]
            call = call.with_args(args, {key: value for key, value in call.keywords.items() if key != mask.name})
    return call


def _is_unread(m: Machine, module: Module, call: Call, mask: _Mask) -> bool:
    if call.get(mask.padding_position, mask.padding_name) is not None:
        return False
    layer = module.cells.get("layers", module)
    has_fast_path = mask.encodes and isinstance(layer, Module) and layer.cells.get("batch_first")
    if has_fast_path and process.EVALUATING.of(m.process) and process.without_gradients(m):
        return False
    hint = call.get(None, mask.hint)
    if hint is not None or module.kind.endswith("Layer"):  # A single layer does not look for itself.
        return bool(hint)
    return any(tensor.origin.triangular for tensor in among(call.get(mask.position, mask.name), Tensor))
