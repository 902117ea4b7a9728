# With a non-blocking communicator, rank 0 waits in a loop of PyTorch's for its first transfer to connect.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 2
# says: for rank 1
# torch: 2.6
# gpu: stand-in
import os
import time

import gpu_job
import hang
import torch
import torch.distributed as dist

os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "1"


def main(rank):
    x = torch.ones(64, device="cuda")
    dist.all_reduce(x)
    torch.cuda.synchronize()
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    dist.send(x, 1)
    torch.cuda.synchronize()


gpu_job.launch(main, 2, eager=True)
