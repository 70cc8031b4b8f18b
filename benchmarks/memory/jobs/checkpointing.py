"""Qwen2 at 0.5B, with activation checkpointing, autocast and a large vocabulary."""

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

sizes = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14, "num_key_value_heads": 2}
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(Qwen2Config(num_hidden_layers=24, tie_word_embeddings=True, **sizes))
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(3):
    ids = torch.randint(150000, (2, 2048)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(input_ids=ids, labels=ids, attention_mask=None, use_cache=True).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
