"""A radiance field: encoded points along rays, composited by their densities."""

import torch
from torch import nn
from torch.nn import functional

with torch.device("cuda"):
    first = nn.Sequential(nn.Linear(60, 256), *(part for _ in range(3) for part in (nn.ReLU(), nn.Linear(256, 256))))
    second = nn.Sequential(nn.Linear(316, 256), nn.Softplus(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4))
    frequencies = 2.0 ** torch.arange(10)
optimizer = torch.optim.NAdam([*first.parameters(), *second.parameters()])
for _ in range(3):
    origins, directions, colours = torch.rand(3, 4096, 3).cuda()
    depths = torch.rand(4096, 192, device="cuda").sort().values
    angles = ((origins[:, None] + depths[..., None] * directions[:, None])[..., None] * frequencies).flatten(2)
    encoded = torch.cat([angles.sin(), angles.cos()], -1)
    raw = second(torch.cat([first(encoded), encoded], -1))
    thickness = raw[..., 3].relu() * functional.pad(depths.diff(), (0, 1), value=1.0)
    weights = (1 - (-thickness).exp()) * (thickness - thickness.cumsum(-1)).exp()
    loss = functional.smooth_l1_loss(torch.einsum("rs,rsc->rc", weights, raw[..., :3].sigmoid()), colours)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
