# Rank 2 skips one all-reduce. Its barrier then meets the others' last all-reduce, and both finish, as a barrier is a
# small all-reduce. The others are left in their own barrier.
# expect: mismatch
# certainty: inferred
# advice: All ranks must make the same collective calls | Those calls finished all the same
# marks: 3
# says: rank 2 is at odds .*barrier #6 against all_reduce #6
# torch: 2.11
# gpu: stand-in
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    loss = torch.ones(1, device="cuda")
    for step in range(6):
        if rank == 2 and step == 3:
            continue
        dist.all_reduce(loss)
    if rank != 2:
        hang.waiter(rank)
    dist.barrier()
    hang.culprit(rank)
    time.sleep(3600)


gpu_job.launch(main, 3)
