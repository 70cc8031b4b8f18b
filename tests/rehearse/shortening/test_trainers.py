import pytest


def test_transformers_trainer_evaluates_saves_and_has_steps_left(shortened, tmp_path):
    pytest.importorskip("transformers")
    program = """
        from transformers import Trainer, TrainerCallback, TrainingArguments
        class Net(torch.nn.Linear):
            def forward(self, x, labels):
                return {"loss": super().forward(x).sum()}
        class Log(TrainerCallback):
            def on_step_end(self, args, state, control, **more):
                log.append(state.global_step)
            def on_evaluate(self, *args, **more):
                log.append("evaluate")
            def on_save(self, *args, **more):
                log.append("save")
        data = [{"x": torch.ones(1), "labels": 0}] * 9000
        arguments = TrainingArguments(
            folder, use_cpu=True, num_train_epochs=1, eval_strategy="steps", eval_steps=0.25,
            gradient_accumulation_steps=64
        )
        Trainer(Net(1, 1), arguments, train_dataset=data, eval_dataset=data, callbacks=[Log]).train(resumes)
    """
    folder = str(tmp_path / "out")
    assert shortened(program, folder=folder, resumes=None) == [1, 2, "evaluate", "save", 3, 4, "evaluate", "save"]
    assert shortened(program, folder=folder, resumes=True)[:4] == [5, 6, "evaluate", "save"]


@pytest.mark.filterwarnings("ignore")
def test_lightning_validates_saves_and_has_epochs_left(shortened, tmp_path):
    pytest.importorskip("lightning")
    program = """
        import lightning
        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = net
            def training_step(self, batch):
                log.append(self.current_epoch)
                return net(torch.ones(1))
            def validation_step(self, batch):
                log.append("validate")
            def configure_optimizers(self):
                return optimizer
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_epochs=25, save_last=True)
        trainer = lightning.Trainer(
            accelerator="cpu", logger=False, callbacks=[saver], num_sanity_val_steps=0, enable_progress_bar=False,
            max_epochs=100, min_epochs=50, min_steps=900, check_val_every_n_epoch=10, limit_val_batches=0.1,
        )
        trainer.fit(Net(), DataLoader(range(9000)), DataLoader(range(9000)), ckpt_path=checkpoint)
    """
    folder = tmp_path / "out"
    first = shortened(program, folder=folder, checkpoint=None)
    assert first == [each for epoch in range(3) for each in [epoch] * 3 + ["validate"] * 3]
    assert set(shortened(program, folder=folder, checkpoint=folder / "last.ckpt")) == {3, 4, 5, "validate"}
