# One rank's environment has a variable of NCCL's that the others lack. The `harmless` one changes nothing for this job.
# expect: stall
# certainty: inferred
# advice: have to be the same on all
# advice in buffers: have to be the same on all | NCCL has the error
# marks: 3
# says: NCCL_BUFFSIZE differs on rank 2
# says in algorithm: NCCL_ALGO differs on rank 2
# torch: 2.11
# gpu: stand-in
# variants: buffers algorithm harmless
# expect in harmless: healthy
import itertools
import os

import gpu_job
import hang
import torch
import torch.distributed as dist

SETTINGS = {
    "buffers": {"NCCL_BUFFSIZE": "65536"},
    "algorithm": {"NCCL_ALGO": "Ring;allreduce:Tree"},
    "harmless": {"NCCL_IB_DISABLE": "1"},
}
# Or the rank whose proxy fails would end the job.
os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"


def set_up(rank):
    gpu_job.hosts_of(1)(rank)
    if rank == 2:
        os.environ.update(SETTINGS[gpu_job.variant])


def main(rank):
    x = torch.ones(1 << 20, device="cuda")
    if gpu_job.variant != "harmless":
        (hang.suspect if rank == 2 else hang.waiter)(rank)
    for step in itertools.count():
        if step == 2 and gpu_job.variant == "harmless":
            hang.steady()
        dist.all_reduce(x)
        torch.cuda.synchronize()


gpu_job.launch(main, 3, before_joining=set_up)
