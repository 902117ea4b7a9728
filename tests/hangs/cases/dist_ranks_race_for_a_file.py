# Each rank checks for itself whether a checkpoint's name is taken. The first has written the file by the time that the
# last one looks, so that one alone asks the others for a new name.
# After https://github.com/Lightning-AI/pytorch-lightning/pull/5155
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# marks: 3
# says: because of `if path\.exists\(\):`\.
# torch: 1.13
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 3


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    path = Path(folder, "epoch0.ckpt")
    time.sleep([0.3, 0, 0.6][rank])
    if path.exists():
        hang.culprit(rank)
        dist.broadcast(torch.zeros(1), 0)
    if rank == 0:
        path.touch()
    hang.waiter(rank)
    dist.all_reduce(torch.ones(64))


mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
