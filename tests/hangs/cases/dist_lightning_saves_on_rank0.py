# Lightning's save_checkpoint() ends with a barrier, and a callback calls it on the first rank alone.
# After https://github.com/alan-turing-institute/autocast/pull/386
# expect: mismatch
# certainty: proven
# advice: Make it on every rank, or
# marks: 2
# says: is_global_zero
# never: model\.join
# torch: 2.1
# needs: lightning
# matrix: only
import hang
import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_batch_end(self, outputs, batch, index):
        if index != 3:
            return
        if self.trainer.is_global_zero:
            hang.culprit(0)
            self.trainer.save_checkpoint("last.ckpt")
        hang.suspect(1)


trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", logger=False, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(256, 8), batch_size=8))
