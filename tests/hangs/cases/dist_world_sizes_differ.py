# Three ranks of four have started, and one of them has been told that there are five. The absent one is rank 0:
# up to PyTorch 2.1 a rank reads its peers' addresses in order, and crashes on those of a world of another size.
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


def main(index):
    rank = index + 1
    (hang.culprit if rank == 2 else hang.waiter)(rank)
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", timedelta(hours=1), 5 if rank == 2 else 4, rank)


mp.start_processes(main, nprocs=3, start_method="fork")
