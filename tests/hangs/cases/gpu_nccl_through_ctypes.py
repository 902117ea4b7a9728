# As in vLLM, the model's collectives go through ctypes, beside a process group that is hardly used. Rank 1 is late.
# expect: stall
# certainty: proven inferred
# why: A stripped NCCL has no counts, and then only the probes give proof.
# advice: It is in a long sleep
# marks: 2
# says: for rank 1
# torch: 2.5
# gpu: stand-in
# matrix: only
# variants: hung stripped healthy
# expect in healthy: healthy
# gpu in stripped: stripped
import time

import gpu_job
import hang
import torch
import torch.distributed as dist

nccl = gpu_job.Communicator()


def main(rank):
    x = torch.ones(64, device="cuda")
    dist.all_reduce(x)
    nccl.join(rank, 2)
    for late in gpu_job.steps(rank, late_rank=1):
        if late:
            hang.culprit(rank)
            time.sleep(3600)
        gpu_job.compute(0.1)
        nccl.all_reduce(x)
        torch.cuda.synchronize()


gpu_job.launch(main, 2)
