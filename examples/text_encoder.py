"""A small text encoder. Nothing here mentions a GPU, and its CPU tests would pass.

It has two bugs (DVL013 and DVL012), which its first user with a GPU would meet.
"""

import math

import torch
from torch import nn


class TextEncoder(nn.Module):
    def __init__(self, vocabulary=1000, width=32, longest=128):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.qkv = nn.Linear(width, 3 * width)
        self.positions = torch.sin(torch.arange(longest)[:, None] / 100 ** torch.linspace(0, 1, width))

    def forward(self, tokens):
        hidden = self.embed(tokens) + self.positions[: tokens.size(1)]
        return causal_attention(*self.qkv(hidden).chunk(3, dim=-1))


def causal_attention(query, key, value):
    scores = query @ key.transpose(-2, -1) / math.sqrt(query.size(-1))
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -math.inf).softmax(dim=-1) @ value
