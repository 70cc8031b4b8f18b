"""A Llama-7B job that trains, saves, and resumes if it finds a checkpoint. `--on-gpu` leaves out `map_location`."""

import os
import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

model = AutoModelForCausalLM.from_config(LlamaConfig(), dtype=torch.bfloat16).cuda()
optimizer = torch.optim.AdamW(model.parameters())
if os.path.exists("llama.pt"):
    checkpoint = torch.load("llama.pt", map_location=None if "--on-gpu" in sys.argv else "cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
for _ in range(3):
    ids = torch.randint(32000, (1, 2048)).cuda()
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "llama.pt")
