# Rank 1 never comes to the first collective. Up to PyTorch 2.15, that is also where NCCL connects.
# expect: stall
# certainty: proven inferred
# why: where NCCL connects at the first collective, that one is on no record yet
# advice: It is in a long sleep
# marks: 3
# says: for rank 1
# torch: 2.1
# gpu: stand-in
# variants: whole stripped
# gpu in stripped: stripped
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
    torch.cuda.synchronize()


gpu_job.launch(main, 3)
