"""Fits a logistic regression on four ranks, which average their gradients by hand and validate after each epoch."""

import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

STEPS, PAUSE, RANKS, EPOCHS = int(sys.argv[1]), float(sys.argv[2]), 4, 3


def make_batches(count):
    features = torch.randn(count, 16, 10)
    return [(x, (x.sum(1) > 0).float()) for x in features]


def average_gradients(model):
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= dist.get_world_size()


def log(message):
    if dist.get_rank() == 0:
        print(message)


def train_one_epoch(model, batches, lr):
    for x, y in batches:
        time.sleep(PAUSE)
        model.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(x).squeeze(1), y)
        gradients = torch.autograd.grad(loss, [model.weight])
        model.weight.grad = gradients[0]
        average_gradients(model)
        model.weight.data -= lr * model.weight.grad
        log(f"loss {loss.item():.3f}")


@torch.no_grad()
def validate(model, batches):
    accuracies = []
    for x, y in batches:
        hits = ((model(x).squeeze(1) > 0) == y).float().mean()
        gathered = [torch.zeros(()) for _ in range(dist.get_world_size())]
        dist.all_gather(gathered, hits)
        accuracies += gathered
    return torch.stack(accuracies).mean().item()


def save(model, epoch):
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), f"epoch-{epoch}.pt")
    dist.barrier()


def run(rank):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    model = torch.nn.Linear(10, 1, bias=False)
    dist.broadcast(model.weight.data, 0)
    training, held_out = make_batches(STEPS // EPOCHS), make_batches(4)
    for epoch in range(EPOCHS):
        train_one_epoch(model, training, 0.5 / (epoch + 1))
        accuracy = validate(model, held_out)
        log(f"epoch {epoch} accuracy {accuracy}")
        save(model, epoch)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.start_processes(run, (), RANKS, start_method="fork")
