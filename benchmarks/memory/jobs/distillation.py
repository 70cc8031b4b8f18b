"""A small masked language model learns from a frozen larger one."""

import torch
from torch.nn import functional
from transformers import DistilBertConfig, DistilBertForMaskedLM, RobertaConfig, RobertaForMaskedLM

with torch.device("cuda"):
    teacher = RobertaForMaskedLM(RobertaConfig(vocab_size=30522)).half().eval()
    student = DistilBertForMaskedLM(DistilBertConfig())
optimizer = torch.optim.RAdam(student.parameters())
for _ in range(3):
    ids = torch.randint(5, 30000, (24, 256)).cuda()
    with torch.no_grad():
        wanted = (teacher(ids).logits.float() / 2).softmax(-1)
    output = student(ids, labels=ids)
    loss = output.loss + 4 * functional.kl_div((output.logits / 2).log_softmax(-1), wanted, reduction="batchmean")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
