# Lightning with DDP: each process draws its own random subset of the data, so rank 0 has 26 batches and rank 1 has 24.
# Rank 1 ends its epoch while rank 0 goes on.
# expect: mismatch
# certainty: proven
# advice: the same collective calls in the same order
# says: \b26\b.{0,80}\b24\b|\b24\b.{0,80}\b26\b
# never: out of any branch
# marks: 2
# torch: 2.1
# needs: lightning
# matrix: only
import os

import hang
import lightning as L
import torch
from torch.utils.data import DataLoader

KEPT = {"0": 208, "1": 192}  # What the unseeded draws came to.


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 1)

    def train_dataloader(self):
        samples = torch.randn(400, 8)
        return DataLoader(samples[torch.randperm(400)[: KEPT[os.environ.get("LOCAL_RANK", "0")]]], batch_size=4)

    def training_step(self, batch, step):
        if step == 23:
            hang.suspect(self.global_rank)
        return self.net(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


L.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, logger=False).fit(Model())
