# Rank 2 catches an out-of-memory error and skips that batch, so it finishes the epoch with one all-reduce fewer.
# expect: mismatch
# certainty: proven
# advice: If one rank skips a step
# says: skipped.{0,60}(\b1\b.{0,60}\b0\b|\b0\b.{0,60}\b1\b)
# marks: 3
# torch: 1.13
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD, STEPS = 3, 12


def forward(model, rank, step):
    if (rank, step) == (2, 7):
        raise RuntimeError("out of memory")
    return model(torch.randn(4, 8)).sum()


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model, skipped = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1)), 0
    for step in range(STEPS):
        try:
            loss = forward(model, rank, step)
        except RuntimeError:
            skipped += 1
            continue
        if step == STEPS - 1 and rank != 2:
            hang.waiter(rank)
        loss.backward()
    hang.culprit(rank)
    dist.barrier()


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
