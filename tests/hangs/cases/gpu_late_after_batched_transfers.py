# The stages have finished batches of sends and receives, the middle one more than the others. Then it is late.
# expect: stall
# certainty: proven inferred
# why: PyTorch 2.5 numbers a batch of transfers as a collective, so the counts prove nothing there.
# advice: It is in a long sleep
# marks: 3
# says: for rank 1.*all_reduce
# torch: 2.5
# gpu: stand-in
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def transfer(operation, x, peer):
    for work in dist.batch_isend_irecv([dist.P2POp(operation, x, peer)]):
        work.wait()


def main(rank):
    x = torch.ones(64, device="cuda")
    dist.all_reduce(x)
    for late in gpu_job.steps(rank, late_rank=1):
        if rank > 0:
            transfer(dist.irecv, x, rank - 1)
        if rank < 2:
            transfer(dist.isend, x, rank + 1)
        if late:
            hang.culprit(rank)
            time.sleep(3600)
        dist.all_reduce(x)
        torch.cuda.synchronize()


gpu_job.launch(main, 3)
