"""Low-rank adapters in float32 on a frozen 1B Llama in bfloat16, with grouped heads."""

import torch
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig


class Adapted(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.frozen, self.drop = frozen, nn.Dropout(0.05)
        self.down, self.up = nn.Linear(frozen.in_features, 16, False), nn.Linear(16, frozen.out_features, False)

    def forward(self, x):
        return self.frozen(x) + (self.up(self.down(self.drop(x.float()))) * 2).to(x.dtype)


config = LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=22, num_key_value_heads=4)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.q_proj = Adapted(layer.self_attn.q_proj)
        layer.self_attn.v_proj = Adapted(layer.self_attn.v_proj)
optimizer = torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad)
for _ in range(3):
    ids = torch.randint(32000, (4, 1024)).cuda()
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
