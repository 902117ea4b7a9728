# Only rank 0 validates, and it does so through the DDP wrapper, whose forward broadcasts the BatchNorm buffers.
# The other ranks wait for it in a barrier; no collective shows in rank 0's own code.
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of | DDP's forward broadcasts the model's buffers
# marks: 3
# says: model\.module.*broadcast #.*root 0
# torch: 1.13
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

WORLD = 3


@torch.no_grad()
def validate(model):
    model.eval()
    x, y = torch.randn(64, 16), torch.randint(4, (64,))
    hang.culprit(0)
    logits = model(x)
    model.train()
    return (logits.argmax(1) == y).float().mean().item()


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Linear(32, 4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(10):
        for _ in range(5):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(torch.randn(8, 16)), torch.randint(4, (8,))).backward()
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch}: accuracy {validate(model):.2f}")
        else:
            hang.waiter(rank)
        dist.barrier()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
