"""Memory that others have measured on real GPUs, beside the simulator's count. It needs torchvision and transformers.

python -m benchmarks.memory.published [CASE ...]
"""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.cuda import max_memory_allocated as peak
from torch.cuda import memory_allocated as allocated
from torch.cuda import memory_reserved as reserved
from torch.nn import functional

from benchmarks.memory.gpt2 import Form, Gpt2
from devlint.knowledge.gpus import GIB, MIB
from devlint.simulator import Simulation
from devlint.simulator.core.machine import machines
from devlint.simulator.core.options import Options
from devlint.simulator.memory.layer import Memory

Figures = Iterator[int]


class Case(NamedTuple):
    program: Callable[[], Figures]
    source: str
    published: list[float]
    has_workspace: bool  # Before torch 2.0, cuBLAS's was not the allocator's.


CASES: dict[str, Case] = {}
_ISSUES = "https://github.com/pytorch/pytorch/issues"
_MEMLAB = "https://github.com/Stonesjtu/pytorch_memlab"
_BLOG = "https://erees.dev/transformer-memory/"
_BOOK = "https://github.com/rasbt/LLMs-from-scratch/tree/28c65cd/ch05"


def case(source: str, *published: float, has_workspace: bool = True) -> Callable[[Callable[[], Figures]], None]:
    return lambda program: CASES.update({program.__name__: Case(program, source, [*published], has_workspace)})


@case(_BLOG, 512, 8_520_704, 8_521_216, 17_041_408)
def small_product() -> Figures:
    a = torch.randn(2, 2, requires_grad=True).cuda()
    a.retain_grad()
    yield allocated()
    b = a.mm(a)
    yield allocated()
    gradient = torch.ones(2, 2).cuda()
    yield allocated()
    b.backward(gradient)
    yield allocated()


@case(f"{_ISSUES}/95668", 8_519_680)
def workspace_remains() -> Figures:
    nn.Linear(1, 1).cuda()(torch.ones(1, 1).cuda())
    yield allocated()


@case(f"{_ISSUES}/74443", 16_777_728, 20_972_032, has_workspace=False)
def two_layers() -> Figures:
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(2))).cuda()
    data = torch.randn(4, 256, 1024).cuda()
    loss = model(data).sum()
    yield allocated()
    loss.backward()
    yield allocated()


@case(_MEMLAB, 40 * 1024, 80 * 1024, 120 * 1024, 2 * MIB, has_workspace=False)
def three_layers() -> Figures:
    layers = []
    for _ in range(3):
        layers.append(nn.Linear(100, 100).cuda())
        yield peak()
    yield reserved()


@case(_MEMLAB, 6.00 * MIB, 10.01 * MIB, has_workspace=False)
def one_layer() -> Figures:
    model, data = nn.Linear(1024, 1024).cuda(), torch.randn(512, 1024).cuda()
    loss = model(data).mean()
    yield allocated()
    loss.backward()
    yield allocated()


@case(_MEMLAB, 32.52 * MIB, 65.11 * MIB, has_workspace=False)
def lstm() -> Figures:
    model, data = nn.LSTM(1024, 1024).cuda(), torch.randn(10, 10, 1024).cuda()
    yield allocated()
    output, _ = model(data)
    output.mean().backward()
    yield allocated()


@case(f"{_ISSUES}/72450", 3_019_898_880, 6_039_798_272, 9_059_697_152, 15_099_495_424)
def softmax() -> Figures:
    values = torch.randn(5120, 2, 384, 384, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    yield allocated()
    values = values.softmax(-1)
    loss = values.mean()
    yield allocated()
    loss.backward()
    yield allocated()
    yield peak()


def _convolution(dtype: torch.dtype) -> Figures:
    nn.Conv2d(32, 32, 3).to("cuda", dtype)(torch.randn(512, 32, 84, 84, device="cuda", dtype=dtype))
    yield peak()


@case(f"{_ISSUES}/50990", 904_212_480)
def convolution() -> Figures:
    return _convolution(torch.float32)


@case(f"{_ISSUES}/50990", 1_123_495_936)
def half_convolution() -> Figures:
    return _convolution(torch.float16)


@case(f"{_ISSUES}/34330", 75_497_472, 180_355_072, 285_212_672, 285_212_672)
def two_convolutions() -> Figures:
    layers = [nn.Conv2d(channels, 200, 3, padding=1).cuda() for channels in (100, 200)]
    z = data = torch.randn(2, 100, 256, 256).cuda()
    yield reserved()
    with torch.no_grad():
        for layer in layers:
            z = layer(z)
            yield reserved()
        torch.cuda.empty_cache()
        z = nn.GroupNorm(4, 200, affine=False)(z)
    yield reserved()
    del data


@case("https://github.com/FanBB2333/FakeGPU, docs/llm-inference-estimation.md", 16_383_586_816)
def qwen3_8b() -> Figures:
    from transformers import AutoModelForCausalLM, Qwen3Config

    config = Qwen3Config(intermediate_size=12288, num_hidden_layers=36, num_key_value_heads=8)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda()
    yield allocated()
    del model


@case("https://github.com/pytorch/tutorials, optimizer_step_in_backward_tutorial.py", 6e9, 4e9)
def vit_large() -> Figures:
    from torchvision.models import vit_l_16

    model, image = vit_l_16().cuda(), torch.rand(1, 3, 224, 224).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        model(image).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    yield peak()
    del optimizer
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    optimizers = {weight: torch.optim.Adam([weight], foreach=False) for weight in model.parameters()}

    def update(weight: Any) -> None:
        optimizers[weight].step()
        optimizers[weight].zero_grad()

    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(update)
    for _ in range(3):
        model(image).sum().backward()
    yield peak()


@case(_BLOG, 2_064_403_456, 21.898 * GIB)
def nanogpt() -> Figures:
    model = Gpt2(Form(vocabulary=50304, dropout=0, by_hand=False, lean=True)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        ids, targets = (torch.randint(50304, (12, 1024)).cuda() for _ in range(2))
        with torch.autocast("cuda"):
            logits = model(ids)
            loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        del logits
    yield allocated()
    yield peak()


def _train(form: Form, dtype: torch.dtype) -> tuple[int, int]:
    """Allocated and reserved, after six steps and two evaluations."""
    model = Gpt2(form).to("cuda", dtype)
    optimizer = torch.optim.AdamW(model.parameters(), fused=dtype is torch.bfloat16 or None)

    def loss() -> torch.Tensor:
        ids, targets = (torch.randint(50257, (8, 1024)).cuda() for _ in range(2))
        return functional.cross_entropy(model(ids).flatten(0, 1), targets.flatten())

    for step in range(6):
        optimizer.zero_grad()
        model.train()
        loss().backward()
        optimizer.step()
        if step % 3 == 0:
            model.eval()
            with torch.no_grad():
                loss()
    return allocated(), reserved()


@case(f"{_BOOK}/10_llm-training-speed", 2.5069 * GIB, 26.2617 * GIB)
def gpt2_baseline() -> Figures:
    yield from _train(Form(), torch.float32)


@case(f"{_BOOK}/10_llm-training-speed, step 5", 13.7871 * GIB)
def gpt2_bfloat16() -> Figures:
    yield _train(Form(), torch.bfloat16)[1]


@case(f"{_BOOK}/10_llm-training-speed, step 6", 11.5645 * GIB)
def gpt2_torch_layers() -> Figures:
    yield _train(Form(by_hand=False), torch.bfloat16)[1]


@case(f"{_BOOK}/10_llm-training-speed, step 7", 5.9004 * GIB)
def gpt2_fused_attention() -> Figures:
    yield _train(Form(by_hand=False, fused=True), torch.bfloat16)[1]


@case(f"{_BOOK}/08_memory_efficient_weight_loading", 6.4 * GIB, 12.8 * GIB, 6.7 * GIB)
def gpt2_xl_loading() -> Figures:
    model = Gpt2(Form(1600, 48, projection_bias=True)).cuda()
    yield peak()
    saved = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    model.load_state_dict({name: tensor.cuda() for name, tensor in saved.items()})
    yield peak()
    torch.cuda.reset_peak_memory_stats()
    for name, tensor in model.state_dict().items():
        tensor.copy_(saved[name].cuda())
    yield peak()


def measure(chosen: Case) -> tuple[list[int], int]:
    """The figures, and the margin for cuDNN."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = "" if chosen.has_workspace else ":0:0"
    with Simulation(Options(1, memory="counted", values=False)):
        memory = next(layer for layer in machines[-1].layers if isinstance(layer, Memory))
        return list(chosen.program()), memory.usage()[0].margin


def main() -> None:
    errors = []
    for name in sys.argv[1:] or CASES:
        figures, margin = measure(CASES[name])
        print(f"{name}: {CASES[name].source}" + f" (margin for cuDNN: {margin:,})" * bool(margin))
        for figure, published in zip(figures, CASES[name].published, strict=True):
            errors.append(figure / published - 1)
            print(f"  {published:>16,.0f} {figure:>16,} {errors[-1]:+8.2%}")
    print(f"{sum(abs(error) <= 0.01 for error in errors)} of {len(errors)} figures within 1%")


if __name__ == "__main__":
    main()
