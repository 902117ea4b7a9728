"""A trainer class with DistributedDataParallel, a DataLoader, gradient accumulation and an evaluation loop."""

import contextlib
import sys
import time
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.utils.data import DataLoader, Dataset, DistributedSampler, TensorDataset

STEPS, PAUSE, RANKS = int(sys.argv[1]), float(sys.argv[2]), 2


@dataclass
class Config:
    epochs: int = 2
    accumulate: int = 2
    log_every: int = 2
    lr: float = 0.01


class Signals(Dataset):
    def __len__(self):
        return STEPS * RANKS

    def __getitem__(self, index):
        time.sleep(PAUSE / 2)
        signal = torch.randn(12)
        return {"signal": signal, "target": signal.mean(0, keepdim=True)}


class Trainer:
    def __init__(self, config, model, optimizer):
        self.config, self.optimizer = config, optimizer
        self.model = torch.nn.parallel.DistributedDataParallel(model)
        dataset = Signals()
        self.loader = DataLoader(dataset, batch_size=2, sampler=DistributedSampler(dataset))
        self.val_loader = DataLoader(TensorDataset(torch.randn(16, 12)), batch_size=4)
        self.is_main = dist.get_rank() == 0
        self.global_step = 0
        self.best = float("inf")

    def report(self, loss):
        losses = [torch.zeros(()) for _ in range(dist.get_world_size())]
        dist.all_gather(losses, loss.detach())
        if self.is_main:
            print("step", self.global_step, torch.stack(losses).mean().item())

    def train_epoch(self):
        self.model.train()
        for i, batch in enumerate(self.loader):
            boundary = (i + 1) % self.config.accumulate == 0
            with contextlib.nullcontext() if boundary else self.model.no_sync():
                loss = torch.nn.functional.mse_loss(self.model(batch["signal"]), batch["target"])
                (loss / self.config.accumulate).backward()
            if boundary:
                self.optimizer.step()
                self.optimizer.zero_grad()
                self.global_step += 1
                if self.global_step % self.config.log_every == 0:
                    self.report(loss)

    @torch.no_grad()
    def evaluate(self):
        self.model.eval()
        total = 0.0
        for (signal,) in self.val_loader:
            error = (self.model.module(signal) - signal.mean(1, keepdim=True)).abs().mean()
            dist.all_reduce(error)
            total += error.item()
        self.best = min(self.best, total)

    def checkpoint(self):
        if self.is_main:
            torch.save({"model": self.model.module.state_dict(), "best": self.best}, "last.pt")
        dist.barrier()

    def fit(self):
        for epoch in range(self.config.epochs):
            self.loader.sampler.set_epoch(epoch)
            self.train_epoch()
            dist.barrier()
            self.evaluate()
            self.checkpoint()


def worker(rank, config, model, optimizer):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    Trainer(config, model, optimizer).fit()
    dist.barrier()
    dist.destroy_process_group()


def main():
    config = Config()
    model = torch.nn.Sequential(torch.nn.Linear(12, 24), torch.nn.Tanh(), torch.nn.Linear(24, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=config.lr)
    mp.start_processes(worker, (config, model, optimizer), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
