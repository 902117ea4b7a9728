# Lightning with DDP: for a batch without targets, training_step returns a constant that is not tied to the model. That
# rank reduces no gradients for that step and goes on to the next, while the other waits in backward.
# expect: mismatch
# certainty: proven
# advice: the same collective calls in the same order
# says: (batch|step)\S*.{0,40}(\b5\b.{0,60}\b6\b|\b6\b.{0,60}\b5\b)
# never: expert
# marks: 2
# torch: 2.1
# needs: lightning
# matrix: only
import hang
import lightning as L
import torch
from torch.utils.data import DataLoader

BAD_STEP = 5


class Detector(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 4)

    def training_step(self, images, step):
        boxes = torch.randn(0 if (step, self.global_rank) == (BAD_STEP, 1) else len(images), 4)
        predicted = self.net(images)
        if len(boxes) == 0:
            hang.culprit(1, line=False)
            return torch.zeros((), requires_grad=True)
        if step == BAD_STEP:
            hang.suspect(0)
        return torch.nn.functional.mse_loss(predicted, boxes)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = L.Trainer(
    accelerator="cpu", devices=2, strategy="ddp_find_unused_parameters_true", max_epochs=5, logger=False
)
trainer.fit(Detector(), DataLoader(torch.randn(160, 8), batch_size=4))
