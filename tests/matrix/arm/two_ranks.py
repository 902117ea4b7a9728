# After a few steps, rank 1 waits for a lock that it already holds, and rank 0 waits for its gradients.
# expect: deadlock
# certainty: proven inferred
# advice: any
# why: The test is of what is read from Gloo.
# marks: 2
# says: all_reduce
# torch: 2.1
import os
import threading
from datetime import timedelta

import hang
import torch
import torch.distributed as dist

rank = int(os.fork() == 0)
dist.init_process_group("gloo", "file://" + os.path.abspath("store"), timedelta(hours=1), 2, rank)
gradients, lock = torch.ones(37), threading.Lock()
for _ in range(3):
    dist.all_reduce(gradients)
if rank == 1:
    with lock:
        hang.culprit(rank)
        lock.acquire()
hang.waiter(rank)
dist.all_reduce(gradients)
