"""Fits a small model with Lightning, on two ranks that each have a loader's worker."""

import sys
import time

import lightning
import torch

STEPS, PAUSE, RANKS = int(sys.argv[1]), float(sys.argv[2]), 2


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * RANKS

    def __getitem__(self, index):
        time.sleep(PAUSE)
        return torch.randn(8)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch, index):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss, sync_dist=True)
        self.print("step", index, loss.item())
        return loss

    def on_train_epoch_end(self):
        self.trainer.strategy.barrier()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main():
    trainer = lightning.Trainer(
        max_epochs=1,
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp_fork",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(Rows(), num_workers=1))


if __name__ == "__main__":
    main()
