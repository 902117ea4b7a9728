# Rank 2 broadcasts from itself. PyTorch does not record the root, so only the probes see that.
# expect: mismatch
# marks: 3
# modes: live
# says: same shape, dtype and root
# torch: 2.16
# gpu: stand-in
import time
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    seed = torch.ones(1, device="cuda")
    for step in range(40):
        dist.broadcast(seed, src=0)
        time.sleep(0.1)
    dist.broadcast(seed, src=2 if rank == 2 else 0)
    (hang.culprit if rank == 2 else hang.waiter)(rank)
    seed.item()


gpu_job.launch(main, 3)
