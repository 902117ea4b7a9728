# Rank 0's first send has to connect to a late rank 1, while rank 2 has gone on to a collective.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 3
# says: for rank 1.*send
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
    if rank == 0:
        dist.send(x, 1)
    dist.all_reduce(x)
    torch.cuda.synchronize()


gpu_job.launch(main, 3)
