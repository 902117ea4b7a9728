# Suspending a communicator is no collective, but it waits for all ranks, and rank 1 is late.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep | No record shows
# marks: 3
# says: for rank 1.*ncclCommSuspend
# torch: 2.16
# gpu: stand-in
# matrix: only
import time

import gpu_job
import hang
import torch

nccl = gpu_job.Communicator()


def main(rank):
    x = torch.ones(64, device="cuda")
    nccl.join(rank, 3)
    nccl.all_reduce(x)
    torch.cuda.synchronize()
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    gpu_job.faults.ncclCommSuspend(nccl.handle, 1)


gpu_job.launch(main, 3, backend=None)
