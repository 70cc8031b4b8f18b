"""A Wasserstein GAN, whose critic's gradient is held near 1."""

import torch
from torch import nn

with torch.device("cuda"):
    hidden = [part for _ in range(3) for part in (nn.Linear(2048, 2048), nn.BatchNorm1d(2048), nn.ReLU(True))]
    maker = nn.Sequential(nn.Linear(128, 2048), *hidden, nn.Linear(2048, 3072), nn.Tanh())
    hidden = [part for _ in range(4) for part in (nn.Linear(1536, 1536), nn.LeakyReLU(0.2), nn.Dropout(0.3))]
    critic = nn.Sequential(nn.Linear(3072, 1536), *hidden, nn.Linear(1536, 1))
for_maker, for_critic = (torch.optim.Adam(each.parameters(), betas=(0.0, 0.9)) for each in (maker, critic))
for _ in range(3):
    for _ in range(2):
        real, fake = torch.randn(8192, 3072, device="cuda"), maker(torch.randn(8192, 128, device="cuda")).detach()
        share = torch.rand(8192, 1, device="cuda")
        between = (share * real + (1 - share) * fake).requires_grad_()
        scores = critic(between)
        (slope,) = torch.autograd.grad(scores, between, torch.ones_like(scores), create_graph=True)
        loss = critic(fake).mean() - critic(real).mean() + 10 * ((slope.norm(2, dim=1) - 1) ** 2).mean()
        for_critic.zero_grad()
        loss.backward()
        for_critic.step()
    for_maker.zero_grad()
    (-critic(maker(torch.randn(8192, 128, device="cuda"))).mean()).backward()
    for_maker.step()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
