"""A vision transformer on patches, in float16 with a loss scaler, an average of its weights, and evaluation."""

import copy

import torch
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn import functional

with torch.device("cuda"):
    blocks = [Block(768, 12, qkv_bias=True, init_values=1e-5, drop_path=0.1) for _ in range(12)]
    model = nn.Sequential(nn.Linear(768, 768), *blocks, nn.LayerNorm(768), nn.Linear(768, 1000))
average = copy.deepcopy(model).eval().requires_grad_(False)
optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
for _ in range(3):
    patches, labels = torch.randn(96, 197, 768, device="cuda"), torch.randint(1000, (96,)).cuda()
    with torch.autocast("cuda"):
        loss = functional.cross_entropy(model(patches).mean(1), labels)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    with torch.no_grad(), torch.autocast("cuda"):
        torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.01)
        average(torch.randn(256, 197, 768, device="cuda"))
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
