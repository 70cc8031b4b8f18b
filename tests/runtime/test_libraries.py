"""Accelerate and Lightning, where they are installed, train and resume without a word."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import devlint
from tests.runtime.support import network, train, trained

ROWS = [{"x": torch.full((4,), index / 8), "labels": torch.ones(2)} for index in range(8)]


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    for module in ("accelerate", "lightning"):
        pytest.importorskip(module)
    from accelerate.state import AcceleratorState

    yield request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adagrad])
def test_accelerate(device, guard, kind, tmp_path):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=device.type == "cpu", gradient_accumulation_steps=2)
    model, opt = trained(kind=kind)
    with guard(model, opt):
        model, opt, loader = accelerator.prepare(model, opt, DataLoader(ROWS, batch_size=2))
        with guard(model, opt):
            for _ in range(2):
                for batch in loader:
                    with accelerator.accumulate(model):
                        accelerator.backward(nn.functional.mse_loss(model(batch["x"]), batch["labels"]))
                        opt.step()
                        opt.zero_grad()
                accelerator.save_state(tmp_path)
                accelerator.load_state(tmp_path)
    assert devlint.cpu_state_dict(opt)["state"][0]["step"] == 5 and model.head.bias.device == device
    devlint.move_optimizer(opt, "cpu" if device.type != "cpu" else None)
    assert bool(devlint.audit(model, opt)) == (device.type != "cpu")


def test_accelerate_offloading(device, guard):
    from accelerate import cpu_offload

    frozen = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval().requires_grad_(False)
    model = nn.Sequential(cpu_offload(frozen, execution_device=device), network(device))
    opt = torch.optim.Adam(model[1].parameters())
    with guard(model, opt):
        for _ in range(3):
            model(torch.ones(2, 4, device=device)).sum().backward()
            opt.step()
    assert frozen[0].weight.is_meta and len(opt.state) == 4


def test_lightning(device, guard, tmp_path):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch):
            assert not devlint.audit(self, self.optimizers())
            return nn.functional.mse_loss(self.net(batch["x"]), batch["labels"])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    task, checkpoint = Task(), None
    with guard(task):
        for epochs in (1, 2):
            trainer = lightning.Trainer(
                accelerator=device.type, devices=1, max_epochs=epochs, logger=False, default_root_dir=tmp_path
            )
            trainer.fit(task, DataLoader(ROWS, batch_size=2), ckpt_path=checkpoint)
            trainer.save_checkpoint(checkpoint := tmp_path / "last.ckpt")
    assert trainer.global_step == 8


def test_adafactor_brings_its_state_after_the_model(gpu, guard):
    model, opt = trained(kind=pytest.importorskip("transformers.optimization").Adafactor)
    with guard(model, opt):
        train(model.to(gpu), opt)
    assert opt.state[model.head.bias]["exp_avg_sq"].device == gpu
