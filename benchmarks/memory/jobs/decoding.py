"""GPT-NeoX at 1.4B in float16 reads a prompt, and adds tokens with a cache of keys and values."""

import torch
from transformers import AutoModelForCausalLM, GPTNeoXConfig

config = GPTNeoXConfig(hidden_size=2048, intermediate_size=8192, num_hidden_layers=24, num_attention_heads=16)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
ids, cache = torch.randint(50000, (16, 700)).cuda(), None
with torch.inference_mode():
    for _ in range(12):
        output = model(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        ids, cache = output.logits[:, -1].float().topk(50).indices[:, :1], output.past_key_values
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
