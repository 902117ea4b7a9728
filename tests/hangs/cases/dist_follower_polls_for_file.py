# The first rank prepares the data and leaves a mark in its own folder. The other waits for that mark in another.
# expect: stall
# certainty: proven
# advice: Find who should write that, and
# marks: 2
# bpf: needed
# says: the file /\S+/rank1/ready to appear
# torch: 1.13
import os
import time
from datetime import timedelta
from pathlib import Path

import hang
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", timedelta(hours=1), 2, rank)
    mark = Path(f"rank{rank}/ready").resolve()
    if rank == 0:
        mark.parent.mkdir()
        mark.touch()
    (hang.culprit if rank else hang.waiter)(rank)
    while not mark.exists(): time.sleep(0.1)
    dist.barrier()


mp.start_processes(main, nprocs=2, start_method="fork")
