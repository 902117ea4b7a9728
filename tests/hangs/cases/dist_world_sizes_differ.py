# Three ranks of four have started, and one of them has been told that there are five.
# expect: mismatch
# certainty: inferred
# advice: the number of processes on all
# marks: 3
# says: world size
# torch: 1.13
import os
from datetime import timedelta

import hang
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank):
    (hang.culprit if rank == 2 else hang.waiter)(rank)
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", timedelta(hours=1), 5 if rank == 2 else 4, rank)


mp.start_processes(main, nprocs=3, start_method="fork")
