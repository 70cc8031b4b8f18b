"""Fourier transforms in half precision, which torch refuses on the CPU before any operator is reached."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.tags import tag_of, tensors_in
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, argument, run
from devlint.simulator.ops.moves import device_of

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
_NARROWER = {torch.float32: torch.float16, torch.complex64: torch.complex32}


def _transform(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    signal = argument(args, kwargs, 0, "input")
    if function.__name__.endswith("stft") and isinstance(window := argument(args, kwargs, 4, "window"), Tensor):
        _check_window(function.__name__, signal, window)
    if not isinstance(signal, Tensor) or signal.dtype not in _WIDER or not tag_of(signal).on_gpu:
        return run(function, args, kwargs)
    return run(_in_float32, (signal, function, args, kwargs), {})


def _check_window(name: str, signal: Tensor, window: Tensor) -> None:
    __tracebackhide__ = True
    devices = device_of(signal), device_of(window)
    if devices[0] != devices[1]:
        words = "{} input and window must be on the same device but got self on {} and window on {}"
        fail(
            RuntimeError(words.format(name, *devices)), Failure("", {"input": signal, "window": window}, operation=name)
        )


def _in_float32(signal: Tensor, function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True

    def widened(value: Any) -> Any:
        return value.to(_WIDER[value.dtype]) if isinstance(value, Tensor) and value.dtype in _WIDER else value

    result = function(*map(widened, args), **{name: widened(value) for name, value in kwargs.items() if name != "out"})
    # There is no complex bfloat16, and a float32 window promotes the signal.
    if all(t.dtype in (torch.float16, torch.complex32) for t in tensors_in([args, [*kwargs.values()]])):
        sizes = _signal_sizes(function.__name__, signal, result, args, kwargs)
        if any(size & (size - 1) for size in sizes):
            raise RuntimeError(
                "cuFFT only supports dimensions whose sizes are powers of two when computing in half precision, "
                f"but got a signal size of{sizes}"
            )
        result = result.to(_NARROWER[result.dtype])
    out = kwargs.get("out")
    return result if out is None else out.resize_(result.shape).copy_(result)


def _signal_sizes(name: str, signal: Tensor, result: Tensor, args: Args, kwargs: Kwargs) -> list[int]:
    if name.endswith("stft"):
        return [argument(args, kwargs, 1, "n_fft")]
    lengths, dims = argument(args, kwargs, 1, "n" if name.endswith("fft") else "s"), argument(args, kwargs, 2, "dim")
    lengths = [lengths] if isinstance(lengths, int) else lengths
    if dims is None:
        dims = range(-{"t": 1, "2": 2}.get(name[-1], len(lengths or signal.shape)), 0)
    dims = [dims] if isinstance(dims, int) else list(dims)
    sizes = [result.shape[dim] for dim in dims]
    if name.startswith(("fft_rfft", "fft_ihfft")):  # These keep half of their last dimension.
        sizes[-1] = lengths[-1] if lengths and lengths[-1] > 0 else signal.shape[dims[-1]]
    return sizes


_KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
HANDLERS: dict[Function, Handler] = {
    **{getattr(torch.fft, kind + dimensions): _transform for kind in _KINDS for dimensions in ("", "2", "n")},
    **dict.fromkeys([torch.stft, torch.istft, Tensor.stft, Tensor.istft], _transform),
}
