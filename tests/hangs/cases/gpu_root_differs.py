# Rank 2 broadcasts from itself. PyTorch does not record the root, so only the probes see that.
# expect: mismatch
# certainty: proven
# advice: All ranks must pass the same shape
# marks: 3
# modes: live
# says: same shape, dtype and root
# torch: 2.16
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    weights = torch.ones(1 << 22, device="cuda")
    for step in range(4):
        dist.broadcast(weights, src=0)
    dist.broadcast(weights, src=2 if rank == 2 else 0)
    (hang.culprit if rank == 2 else hang.waiter)(rank)
    dist.barrier()


gpu_job.launch(main, 3)
