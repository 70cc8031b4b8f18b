"""Report a regressor's mean validation loss.

It has a bug (DVL016), which shows only on a GPU:

    devlint run --simulate 1 examples/validate.py
"""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


@torch.no_grad()
def validate(model, loader, device):
    losses = []
    for inputs, targets in loader:
        losses.append(nn.functional.mse_loss(model(inputs.to(device)), targets.to(device)))
    return np.mean(losses)


if __name__ == "__main__":
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loader = DataLoader(TensorDataset(torch.randn(64, 16), torch.randn(64, 1)), batch_size=16)
    print(f"validation loss {validate(nn.Linear(16, 1).to(device), loader, device):.3f}")
