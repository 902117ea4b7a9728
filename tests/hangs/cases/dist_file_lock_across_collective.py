# Rank 0 holds a file lock while it waits at a barrier, and rank 1 needs that lock on its way there.
# expect: deadlock
# certainty: proven
# advice: Do not hold up a thread that
# marks: 3
# torch: 1.13
# says: file_lock:
import fcntl
import tempfile
from datetime import timedelta

import hang
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 3


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    with open(f"{folder}/download", "w") as lock:
        if rank == 0:
            fcntl.lockf(lock, fcntl.LOCK_EX)
        dist.barrier()
        if rank == 1:
            hang.culprit(rank)
            fcntl.lockf(lock, fcntl.LOCK_EX)
        (hang.culprit if rank == 0 else hang.waiter)(rank)
        dist.barrier()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
