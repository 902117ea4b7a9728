"""Trains with DistributedDataParallel on three ranks, and evaluates and saves now and then."""

import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

STEPS, PAUSE, RANKS = int(sys.argv[1]), float(sys.argv[2]), 3


def next_batch():
    time.sleep(PAUSE)
    inputs = torch.randn(8, 16)
    return inputs, inputs.sum(1, keepdim=True)


def evaluate(model):
    inputs = torch.randn(8, 16)
    with torch.no_grad():
        error = (model(inputs) - inputs.sum(1, keepdim=True)).abs().mean()
    errors = [torch.zeros(()) for _ in range(RANKS)]
    dist.all_gather(errors, error)
    dist.barrier()
    return sum(errors) / RANKS


def train(rank, model, optimizer):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    replica = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(STEPS):
        inputs, targets = next_batch()
        loss = torch.nn.functional.mse_loss(replica(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print("step", step, total.item() / RANKS)
        if step % 8 == 7:
            error = evaluate(model)
            if rank == 0:
                torch.save({"model": model.state_dict(), "error": error}, "model.pt")
            dist.barrier()
    dist.destroy_process_group()


def main():
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    mp.start_processes(train, (model, optimizer), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
