"""GPT-2 in the forms whose memory has been published. What is alive together follows each source's description."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Form(NamedTuple):
    width: int = 768
    depth: int = 12
    vocabulary: int = 50257
    dropout: float = 0.1
    by_hand: bool = True  # Normalisation and GELU are spelt out.
    fused: bool = False  # So is attention, unless this is set.
    projection_bias: bool = False
    lean: bool = False  # One projection for the three, no biases, and tied embeddings.


class Norm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        centre, spread = input.mean(-1, keepdim=True), input.var(-1, keepdim=True, correction=0)
        standard = (input - centre) / (spread + self.eps).sqrt()
        return self.weight * standard + self.bias


class Gelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


def norm(form: Form) -> nn.Module:
    return (Norm if form.by_hand else nn.LayerNorm)(form.width, bias=not form.lean)


class Attention(nn.Module):
    future: Tensor

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form, parts = form, 1 if form.fused or form.lean else 3
        self.inward = nn.ModuleList(
            nn.Linear(form.width, 3 * form.width // parts, bias=form.projection_bias) for _ in range(parts)
        )
        self.outward = nn.Linear(form.width, form.width, bias=not form.lean)
        if not form.fused:
            self.register_buffer("future", torch.ones(1024, 1024).triu(1))

    def forward(self, x: Tensor) -> Tensor:
        parts = [part for layer in self.inward for part in layer(x).split(self.form.width, -1)]
        query, key, value = (part.unflatten(-1, (-1, 64)).transpose(1, 2) for part in parts)
        dropout = self.form.dropout * self.training
        if self.form.fused:
            mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=True)
        elif self.form.lean:
            mixed = (query @ key.mT / 8).masked_fill(self.future == 1, -math.inf).softmax(-1) @ value
        else:
            scores = (query @ key.mT).masked_fill_(self.future.bool(), -math.inf)
            mixed = functional.dropout((scores / 8).softmax(-1), dropout) @ value
        return self.outward(mixed.transpose(1, 2).flatten(2))


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + input


class Gpt2(nn.Module):
    def __init__(self, form: Form) -> None:
        super().__init__()
        width, bias = form.width, not form.lean
        self.tokens, self.positions = nn.Embedding(form.vocabulary, width), nn.Embedding(1024, width)
        layers: list[nn.Module] = [nn.Dropout(form.dropout)]
        for _ in range(form.depth):
            gelu = Gelu() if form.by_hand else nn.GELU("tanh")
            wide = nn.Linear(width, 4 * width, bias), gelu, nn.Linear(4 * width, width, bias)
            layers += [Residual(norm(form), *part, nn.Dropout(form.dropout)) for part in ([Attention(form)], wide)]
        self.layers = nn.Sequential(*layers, norm(form), nn.Linear(width, form.vocabulary, bias=False))
        if form.lean:
            self.layers[-1].weight = self.tokens.weight

    def forward(self, ids: Tensor) -> Tensor:
        tokens, positions = self.tokens(ids), self.positions(torch.arange(1024, device=ids.device))
        return self.layers(tokens + positions)
