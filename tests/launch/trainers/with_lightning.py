"""`python with_lightning.py FOLDER`: an MLP under Lightning, on every GPU that it finds."""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

folder = sys.argv[1]
losses = []


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))

    def training_step(self, batch):
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        losses.append(loss.item())
        return loss

    def validation_step(self, batch):
        self.log("validation", nn.functional.mse_loss(self.layers(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


for resume in (False, True):
    losses.clear()
    lightning.seed_everything(0)
    loader = DataLoader(TensorDataset(torch.randn(16, 4), torch.randn(16, 1)), 4)
    trainer = lightning.Trainer(max_epochs=1 + resume, logger=False, enable_progress_bar=False, default_root_dir=folder)
    trainer.fit(Regressor(), loader, loader, ckpt_path=f"{folder}/last.ckpt" if resume else None)
    trainer.save_checkpoint(f"{folder}/last.ckpt")
    if trainer.is_global_zero:
        print("RESULT", trainer.strategy.root_device.type, losses)
