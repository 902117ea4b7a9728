# Training runs in a thread, as under Ray Train, and uses a group of its own on a prefix of the default store. On one
# rank that thread is held up, while the main threads only wait for reports.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 2
# torch: 2.1
import os
import threading
import time
from datetime import timedelta

import hang
import torch.distributed as dist
import torch.multiprocessing as mp

HOUR = timedelta(hours=1)


def train(rank, store):
    group = dist.ProcessGroupGloo(dist.PrefixStore("rollouts", store), 1 - rank, 2, HOUR)
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    group.barrier().wait()


def main(rank):
    store = dist.FileStore(f"{os.getcwd()}/store", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=HOUR)
    threading.Thread(target=train, args=(rank, store)).start()
    while True:
        time.sleep(1)


mp.start_processes(main, nprocs=2, start_method="fork")
