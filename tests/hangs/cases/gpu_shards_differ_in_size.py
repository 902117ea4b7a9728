# Rank 1's shard is twice as large as the others', as when FSDP's ranks have built different models.
# expect: mismatch
# certainty: proven
# advice: the same shape
# marks: 3
# says: rank 1 is at odds.*x 128
# torch: 2.11
# gpu: stand-in
# variants: gather scatter
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    for step in range(100):
        size = 128 if rank == 1 and step == 3 else 64
        shard, whole = torch.ones(size, device="cuda"), torch.ones(3 * size, device="cuda")
        if step == 3:
            (hang.suspect if rank == 1 else hang.waiter)(rank)
        if gpu_job.variant == "gather":
            dist.all_gather_into_tensor(whole, shard)
        else:
            dist.reduce_scatter_tensor(shard, whole)
        torch.cuda.synchronize()


gpu_job.launch(main, 3)
