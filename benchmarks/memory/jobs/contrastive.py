"""Two gated towers with RMSNorm, and a loss over all pairs in a large batch."""

import torch
from torch import nn
from torch.nn import functional


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.wide, self.narrow = nn.RMSNorm(640), nn.Linear(640, 3400), nn.Linear(1700, 640)

    def forward(self, x):
        gate, value = self.wide(self.norm(x)).chunk(2, -1)
        return x + self.narrow(functional.silu(gate) * value)


with torch.device("cuda"):
    towers = nn.ModuleList(nn.Sequential(*(Gated() for _ in range(5))) for _ in range(2))
    temperature = nn.Parameter(torch.ones(()))
optimizer = torch.optim.SGD([*towers.parameters(), temperature], lr=0.1, momentum=0.9, weight_decay=1e-4)
for _ in range(3):
    left, right = (functional.normalize(tower(torch.randn(12000, 640, device="cuda")), dim=-1) for tower in towers)
    logits, pairs = temperature.exp() * left @ right.T, torch.arange(12000, device="cuda")
    loss = functional.cross_entropy(logits, pairs) + functional.cross_entropy(logits.T, pairs)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
