# torch.distributed.pipelining, with three stages under 1F1B. The last stage is late.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 3
# says: for rank 2
# torch: 2.11
# gpu: stand-in
# matrix: only
# variants: hung healthy
# expect in healthy: healthy
import os
import time

import gpu_job
import hang
import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

# A stage that loads a kernel waits for the receives that it has posted.
os.environ["CUDA_MODULE_LOADING"] = "EAGER"


def main(rank):
    batch = torch.ones(4, 64, device="cuda", requires_grad=True)
    dist.all_reduce(batch.detach())
    # To infer the shapes, the stages would need kernels that compute.
    example = torch.ones(1, 64, device="cuda", requires_grad=True)
    stage = PipelineStage(gpu_job.Scale().cuda(), rank, 3, torch.device("cuda", rank), example, example)
    schedule = Schedule1F1B(stage, 4, loss_fn=lambda output, target: (output * target).sum())
    for late in gpu_job.steps(rank, late_rank=2):
        if late:
            hang.culprit(rank)
            time.sleep(3600)
        gpu_job.compute(0.1)
        schedule.step(*[batch] * (rank == 0), target=batch if rank == 2 else None)
        torch.cuda.synchronize()


gpu_job.launch(main, 3)
