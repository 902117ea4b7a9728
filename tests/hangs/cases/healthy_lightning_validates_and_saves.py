# Lightning with DDP goes through short epochs for ever. Each ends with a validation in which the ranks do not
# communicate, and a checkpoint that rank 0 writes to slow storage while rank 1 waits. Both outlast the threshold.
# expect: healthy
# marks: 2
# torch: 2.1
# needs: lightning
# matrix: only
import io
import os
import time

import lightning as L
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.utils.data import DataLoader

import hang
import slow_storage


class SlowCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        torch.save(checkpoint, buffer := io.BytesIO())
        slow_storage.write(path, buffer.getvalue())


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 1)

    def training_step(self, batch, _):
        return self.net(batch).square().mean()

    def validation_step(self, batch, step):
        if (self.current_epoch, step) == (0, 0):
            hang.steady()
        time.sleep(0.1)  # Stands for the time on a GPU.
        self.log("loss", self.net(batch).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = L.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=-1,
    num_sanity_val_steps=0,
    logger=False,
    enable_progress_bar=False,
    plugins=[SlowCheckpoints()],
)
trainer.fit(Model(), DataLoader(torch.randn(64, 8), 4, num_workers=1), DataLoader(torch.randn(200, 8), 4))
