# NCCL connects at the first collective, which rank 1 never comes to.
# expect: stall
# marks: 3
# says: for rank 1
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import time
import torch
import torch.distributed as dist


def main(rank):
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    dist.all_reduce(torch.ones(1, device="cuda"))


gpu_job.launch(main, 3)
