"""Four batches to a step, of different lengths, through an encoder and a decoder."""

import torch
from torch import nn
from torch.nn import functional

with torch.device("cuda"):
    embed, head = nn.Embedding(16000, 512), nn.Linear(512, 16000)
    model = nn.Transformer(512, 8, 6, 6, batch_first=True, norm_first=True)
weights = [*embed.parameters(), *model.parameters(), *head.parameters()]
optimizer = torch.optim.Adam(weights)
for _ in range(3):
    for length in (150, 233, 96, 201):
        source, target = torch.randint(16000, (32, length)).cuda(), torch.randint(16000, (32, length + 7)).cuda()
        padding = (torch.arange(length) >= length - 5).expand(32, -1).cuda()
        future = torch.ones(length + 7, length + 7, dtype=torch.bool).triu(1).cuda()
        masks = {"tgt_mask": future, "src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        logits = head(model(embed(source), embed(target), tgt_is_causal=True, **masks))
        loss = functional.cross_entropy(logits.flatten(0, 1), target.flatten(), label_smoothing=0.1) / 4
        loss.backward()
    nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    optimizer.zero_grad()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
