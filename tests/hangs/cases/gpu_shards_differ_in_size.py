# Rank 1's shard is twice as large as the others', as when FSDP's ranks have built different models. The others
# take what they expect, and finish.
# expect: mismatch
# certainty: proven
# advice: the same shape
# marks: 1
# says: rank 1 is at odds.*x 8388608
# torch: 2.11
# gpu: stand-in
# variants: gather scatter
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    for step in range(4):
        size = 1 << (23 if rank == 1 and step == 3 else 22)
        shard, whole = torch.ones(size, device="cuda"), torch.ones(3 * size, device="cuda")
        if rank == 1 and step == 3:
            hang.culprit(rank, line=False)
        if gpu_job.variant == "gather":
            dist.all_gather_into_tensor(whole, shard)
        else:
            dist.reduce_scatter_tensor(shard, whole)
        torch.cuda.synchronize()
    time.sleep(3600)


gpu_job.launch(main, 3)
