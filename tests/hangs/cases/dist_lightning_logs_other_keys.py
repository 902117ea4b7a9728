# Lightning with DDP: a metric for a rare class is logged only when the batch holds that class, with sync_dist. Rank 1
# draws such a batch and waits to reduce a key that rank 0, which has gone on to backward, never logs.
# After https://github.com/Lightning-AI/pytorch-lightning/issues/19106
# expect: mismatch
# certainty: proven
# advice: the same collective calls in the same order
# says: _results\)` is 2 on rank 0, and 3 on rank 1
# marks: 2
# torch: 2.1
# needs: lightning
# matrix: only
from datetime import timedelta

import hang
import lightning as L
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FRAUD, BAD_STEP = 2, 6


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(12, 3)

    def train_dataloader(self):
        labels = torch.randint(2, (320,))
        labels[101] = FRAUD
        data = TensorDataset(torch.randn(320, 12), labels)
        return DataLoader(data, batch_size=8, sampler=DistributedSampler(data, shuffle=False))

    def training_step(self, batch, batch_idx):
        features, labels = batch
        logits = self.net(features)
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        metrics = {"loss": losses.mean(), "accuracy": (logits.argmax(1) == labels).float().mean()}
        is_fraud = labels == FRAUD
        if is_fraud.any():
            metrics["loss_fraud"] = losses[is_fraud].mean()
        if batch_idx == BAD_STEP:
            hang.suspect(self.global_rank)
        self.log_dict(metrics, sync_dist=True)
        return metrics["loss"]

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(0)
strategy = DDPStrategy(timeout=timedelta(hours=1))
L.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=3, logger=False).fit(Classifier())
