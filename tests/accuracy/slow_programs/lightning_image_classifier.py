"""Fits a small convolutional network with Lightning. Its arguments are the numbers of ranks and of workers."""

import sys

import lightning
import torch
from torch import nn

RANKS, WORKERS = int(sys.argv[1]), int(sys.argv[2])


class Images(torch.utils.data.Dataset):
    def __init__(self):
        self.images = torch.rand(256, 3, 32, 32)

    def __len__(self):
        return 200_000

    def __getitem__(self, index):
        image = self.images[index % len(self.images)]
        return augment(image, index), index % 10


def augment(image, index):
    return image.flip(-1) if index % 2 else image


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(4, width)

    def forward(self, features):
        change = self.norm(self.convolution(features))
        return features + change.relu()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), Block(32), Block(32), Block(32), nn.MaxPool2d(4))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 10))

    def training_step(self, batch, index):
        images, labels = batch
        loss = nn.functional.cross_entropy(self.head(self.body(images)), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def on_before_optimizer_step(self, optimizer):
        self.log("bias_gradient", self.head[-1].bias.grad.norm())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


class Counter(lightning.Callback):
    def __init__(self):
        self.images = 0

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.images += len(batch[1])


def main():
    trainer = lightning.Trainer(
        max_epochs=1,
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp_fork" if RANKS > 1 else "auto",
        gradient_clip_val=1,
        callbacks=[Counter()],
        logger=lightning.pytorch.loggers.CSVLogger("logs"),
        enable_model_summary=False,
    )
    trainer.fit(Classifier(), torch.utils.data.DataLoader(Images(), 16, shuffle=True, num_workers=WORKERS))


if __name__ == "__main__":
    main()
