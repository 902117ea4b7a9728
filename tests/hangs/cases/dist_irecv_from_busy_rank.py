# Rank 0 waits for an irecv, so no frame names its peer. The sender, rank 2, spins, and rank 1 is a bystander.
# expect: stall
# certainty: inferred
# advice: It is still computing
# marks: 2
# torch: 1.13
# says: computing.*recv from rank 2
import time
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 3


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    if rank == 0:
        request = dist.irecv(torch.empty(4), src=2)
        hang.waiter(rank)
        request.wait()
    if rank == 2:
        hang.culprit(rank)
        while rank: pass
    time.sleep(3600)


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
