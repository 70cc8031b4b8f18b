"""Llama-7B under torchrun. The argument is `ddp` or `fsdp`. With `--small`, the model fits in RAM."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, LlamaConfig

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
is_small = "--small" in sys.argv
small = {"hidden_size": 320, "intermediate_size": 640, "num_hidden_layers": 2, "num_attention_heads": 5}
config = LlamaConfig(**small, vocab_size=1000) if is_small else LlamaConfig()
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
if sys.argv[1] == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model.cuda())
else:
    for part in (*model.model.layers, model):
        fully_shard(part)
optimizer = torch.optim.AdamW(model.parameters())
if "--resume" in sys.argv:
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    checkpoints.load(state, checkpoint_id="llama")
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
for _ in range(3):
    ids = torch.randint(config.vocab_size, (1, 128 if is_small else 2048)).cuda()
    model(input_ids=ids, labels=ids).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
print(f"rank {dist.get_rank()} of {dist.get_world_size()}: {torch.cuda.max_memory_allocated():,} bytes")
state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
checkpoints.save(state, checkpoint_id="llama")
dist.destroy_process_group()
