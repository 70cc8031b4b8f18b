"""`python with_transformers.py FOLDER`: a tiny GPT-2 under Hugging Face's Trainer."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

folder = sys.argv[1]
for resume in (False, True):
    set_seed(0)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(50, (32, 8))]
    config = GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config)
    arguments = TrainingArguments(
        folder,
        max_steps=8,
        save_steps=4,
        eval_strategy="steps",
        eval_steps=4,
        logging_steps=1,
        per_device_train_batch_size=4,
        learning_rate=1e-2,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8])
    trainer.train(resume_from_checkpoint=f"{folder}/checkpoint-4" if resume else None)
    print("RESULT", model.device.type, [entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
