# vLLM-style tensor parallel: the engine spins on shared memory for rank 0's reply; rank 0 is in an all_reduce; rank 1
# dropped the message after a swallowed exception, and spins for the next.
# expect: stall
# certainty: proven
# advice: It waits for input or for
# marks: 3
# torch: 2.1
import mmap
import multiprocessing as mp
import os
import time
import hang
import torch
import torch.distributed as dist
HEALTHY = "HEALTHY" in os.environ
ring = mmap.mmap(-1, 8)


def dequeue(slot, seen):
    while ring[slot] == seen:
        os.sched_yield()
    return ring[slot]


def worker(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    n = 0
    while (n := dequeue(0, n)) < 8:
        if n == 3 and not HEALTHY:
            if rank == 1:
                hang.culprit(1, line=False)
                continue
            hang.waiter(0)
        dist.all_reduce(torch.ones(4))
        if rank == 0:
            ring[1] = n


for rank in range(2):
    mp.get_context("fork").Process(target=worker, args=(rank,)).start()
for n in range(1, 8):
    ring[0] = n
    if n == 3:
        hang.waiter()
    dequeue(1, n - 1)
    time.sleep(12 if n == 5 else 0.2)
ring[0] = 8
