"""Attention over the edges of a graph, with many labels for each node."""

import torch
from torch import nn
from torch.nn import functional

NODES, EDGES = 120_000, 900_000


class Passing(nn.Module):
    def __init__(self):
        super().__init__()
        self.message, self.score, self.norm = nn.Linear(128, 128), nn.Linear(256, 1), nn.BatchNorm1d(128)

    def forward(self, x, source, target):
        messages = self.message(x)
        weights = self.score(torch.cat([messages[source], messages.index_select(0, target)], 1)).sigmoid()
        summed = torch.zeros_like(x).index_add_(0, target, weights * messages[source])
        return x + functional.elu(self.norm(summed))


with torch.device("cuda"):
    layers, head = nn.ModuleList(Passing() for _ in range(3)), nn.Linear(128, 112)
    features, labels = torch.randn(NODES, 128), torch.rand(NODES, 112)
source, target = torch.randint(NODES, (2, EDGES)).cuda()
optimizer = torch.optim.RMSprop([*layers.parameters(), *head.parameters()])
for _ in range(3):
    x = features
    for layer in layers:
        x = layer(x, source, target)
    functional.binary_cross_entropy_with_logits(head(x), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
