"""Fits, validates and saves a tiny model, for longer than the default threshold."""

import time

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch):
        time.sleep(0.2)
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.layer(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def loader():
    return torch.utils.data.DataLoader(torch.randn(240, 8), batch_size=8, num_workers=1, persistent_workers=True)


if __name__ == "__main__":
    lightning.Trainer(max_epochs=2, accelerator="cpu").fit(Model(), loader(), loader())
