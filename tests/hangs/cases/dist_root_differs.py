# In a subgroup of the last three ranks, one of them broadcasts from another root. Rank 0 waits for them all.
# expect: mismatch
# certainty: proven
# advice: All ranks must pass the same shape
# marks: 4
# torch: 1.13
# says: same shape, dtype and root.*float64 x 15, root 2
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 4


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    stage = dist.new_group([1, 2, 3], timedelta(hours=1))
    if rank > 0:
        (hang.culprit if rank == 1 else hang.waiter)(rank)
        dist.broadcast(torch.zeros(3, 5, dtype=torch.float64), src=2 if rank == 1 else 1, group=stage)
    else:
        hang.waiter(rank)
    dist.barrier()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
