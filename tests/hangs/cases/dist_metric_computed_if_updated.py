# Lightning with torchmetrics: the IoU is computed only if it has been given boxes, and rank 2's share of the validation
# images has none. Its sync of the next metric pairs with the others' sync of the IoU, so they are left in that one.
# After https://github.com/weecology/DeepForest/issues/1407
# expect: mismatch
# certainty: proven
# advice: the same collective calls in the same order
# says: iou\.(overlaps|_update_count)
# marks: 3
# torch: 2.1
# needs: lightning torchmetrics
# matrix: only
from datetime import timedelta

import hang
import lightning as L
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class IoU(Metric):
    def __init__(self):
        super().__init__()
        self.add_state("overlaps", default=[], dist_reduce_fx="cat")

    def update(self, predicted, true):
        self.overlaps.append(torch.minimum(predicted, true).prod(1) / torch.maximum(predicted, true).prod(1))

    def compute(self):
        return dim_zero_cat(self.overlaps).mean()


class PresenceAccuracy(Metric):
    def __init__(self):
        super().__init__()
        self.add_state("hits", default=[], dist_reduce_fx="cat")

    def update(self, scores, has_tree):
        self.hits.append(((scores > 0.5) == has_tree).float())

    def compute(self):
        return dim_zero_cat(self.hits).mean()


class Detector(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(12, 3), torch.nn.Sigmoid())
        self.iou, self.presence = IoU(), PresenceAccuracy()

    def training_step(self, batch, batch_idx):
        images, boxes, has_tree = batch
        return torch.nn.functional.mse_loss(self.net(images), torch.cat([boxes, has_tree[:, None]], 1))

    def validation_step(self, batch, batch_idx):
        images, boxes, has_tree = batch
        output = self.net(images)
        self.presence.update(output[:, 2], has_tree)
        if has_tree.any():
            self.iou.update(output[has_tree, :2], boxes[has_tree])

    def on_validation_epoch_end(self):
        hang.culprit(2, line=False) if self.global_rank == 2 else hang.waiter(self.global_rank)
        results = {}
        if len(self.iou.overlaps) > 0:
            results["iou"] = self.iou.compute()
        results["presence"] = self.presence.compute()
        self.log_dict(results)
        self.iou.reset()
        self.presence.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def make_loader(size, with_trees):
    has_tree = torch.zeros(size, dtype=torch.bool)
    has_tree[with_trees] = True
    return DataLoader(TensorDataset(torch.randn(size, 12), torch.rand(size, 2) * has_tree[:, None], has_tree), 4)


L.seed_everything(0)
strategy = DDPStrategy(timeout=timedelta(hours=1))
trainer = L.Trainer(
    accelerator="cpu", devices=3, strategy=strategy, max_epochs=3, num_sanity_val_steps=0, logger=False
)
trainer.fit(Detector(), make_loader(96, list(range(0, 96, 2))), make_loader(24, [0, 4, 7, 15, 19]))
