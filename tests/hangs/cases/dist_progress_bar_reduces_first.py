# Lightning's progress bar reads the epoch's metrics where it is shown, which is on rank 0, and reading them reduces the
# loss. Rank 1 would do so a little later, but first comes to the module's own hook, which syncs a confusion matrix.
# After https://github.com/Lightning-AI/pytorch-lightning/issues/21264
# expect: mismatch
# certainty: proven
# advice: the same collective calls in the same order
# says: rank 0 is at line \d+, in .{0,80}progress_bar_metrics
# marks: 2
# torch: 2.1
# needs: lightning torchmetrics
# matrix: only
from datetime import timedelta

import hang
import lightning as L
import torch
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassConfusionMatrix


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(12, 3)
        self.confusion = MulticlassConfusionMatrix(3)

    def training_step(self, batch, batch_idx):
        features, labels = batch
        logits = self.net(features)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        self.confusion.update(logits, labels)
        self.log("train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, sync_dist=True)
        if self.trainer.is_last_batch:
            hang.suspect(self.global_rank)
        return loss

    def on_train_epoch_end(self):
        matrix = self.confusion.compute()
        self.print("recall by class:", matrix.diag() / matrix.sum(1))
        self.confusion.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(0)
loader = DataLoader(TensorDataset(torch.randn(160, 12), torch.randint(3, (160,))), batch_size=8)
strategy = DDPStrategy(timeout=timedelta(hours=1))
trainer = L.Trainer(
    accelerator="cpu", devices=2, strategy=strategy, max_epochs=3, logger=False, callbacks=[TQDMProgressBar()]
)
trainer.fit(Classifier(), loader)
