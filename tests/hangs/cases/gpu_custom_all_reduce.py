# Ranks 0 and 2 run a kernel that waits for rank 1's, as symmetric memory's do. No recorder knows of it.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep | No record shows what these ranks wait for
# marks: 3
# says: for rank 1
# torch: 2.5
# gpu: stand-in
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    x = torch.ones(64, device="cuda")
    dist.all_reduce(x)
    torch.cuda.synchronize()
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    gpu_job.compute(3600)
    torch.cuda.synchronize()


gpu_job.launch(main, 3)
