# In a three-stage pipeline, the middle stage drops a micro-batch that holds a NaN but still asks for its gradient.
# It and the last stage then each wait to receive from the other, and the first stage waits behind them.
# expect: deadlock
# certainty: inferred
# advice: Every recv needs a send on the
# marks: 3
# says: recv from rank 2
# torch: 1.13
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

STAGES, BAD_STEP = 3, 4


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), STAGES, rank)
    stage = torch.nn.Linear(16, 16)
    optimizer = torch.optim.SGD(stage.parameters(), lr=0.01)
    for step in range(100):
        optimizer.zero_grad()
        x = torch.full((8, 16), float("nan") if step == BAD_STEP else 1.0)
        if rank > 0:
            if step == BAD_STEP and rank == 2:
                hang.culprit(rank)
            dist.recv(x, src=rank - 1)
        y = stage(x.requires_grad_())
        if rank == STAGES - 1:
            y.square().mean().backward()
        else:
            if rank == 0 or y.isfinite().all():
                dist.send(y.detach(), dst=rank + 1)
            gradient = torch.empty_like(y)
            if step == BAD_STEP:
                (hang.culprit if rank == 1 else hang.waiter)(rank)
            dist.recv(gradient, src=rank + 1)
            y.backward(gradient)
        if rank > 0:
            dist.send(x.grad, dst=rank - 1)
        optimizer.step()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=STAGES, start_method="fork")
