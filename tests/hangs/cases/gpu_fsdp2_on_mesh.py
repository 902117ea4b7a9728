# FSDP2 on a mesh of two replicas of two shards, which gathers and reduces on streams of its own. Rank 3 is late.
# expect: stall
# certainty: proven inferred
# why: how much of the wait is on record depends on the release of PyTorch
# advice: It is in a long sleep
# marks: 4
# says: for rank 3
# torch: 2.11
# gpu: stand-in
# matrix: only
# variants: hung healthy
# expect in healthy: healthy
import time

import gpu_job
import hang
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def main(rank):
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicate", "shard"))
    model = torch.nn.Sequential(gpu_job.Scale(), gpu_job.Scale()).cuda()
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    batch = torch.ones(64, device="cuda")
    for late in gpu_job.steps(rank, late_rank=3):
        if late:
            hang.culprit(rank)
            time.sleep(3600)
        gpu_job.compute(0.1)
        loss = model(batch).sum()
        loss.backward()
        loss.item()


gpu_job.launch(main, 4)
