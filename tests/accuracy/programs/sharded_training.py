"""Trains a small language model that FSDP2 shards over two ranks, and measures its perplexity now and then."""

import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

STEPS, PAUSE, RANKS, VOCABULARY = int(sys.argv[1]), float(sys.argv[2]), 2, 48


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 12)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(12, 12), nn.GELU()) for _ in range(2))
        self.head = nn.Linear(12, VOCABULARY)

    def forward(self, text):
        hidden = self.embedding(text[:, :-1])
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), text[:, 1:].flatten())


def get_batch():
    time.sleep(PAUSE)
    return torch.randint(VOCABULARY, (4, 9))


@torch.no_grad()
def print_perplexity(model):
    losses = torch.zeros(3)
    for k in range(3):
        losses[k] = model(get_batch())
    dist.reduce(losses, 0)
    if dist.get_rank() == 0:
        print("perplexity", (losses.mean() / RANKS).exp().item())


def train(rank, model):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    mesh = init_device_mesh("cpu", (RANKS,))
    for block in model.blocks:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for iteration in range(STEPS):
        loss = model(get_batch())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print("iteration", iteration, loss.item())
        if (iteration + 1) % 8 == 0:
            dist.barrier()
            print_perplexity(model)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.start_processes(train, (LanguageModel(),), RANKS, start_method="fork")
