# Two ranks on NCCL, whose hosts run ahead and then spin. Rank 1 is late with its input, or its GPU takes longer.
# In the variant `overlapped` it only logs while its GPU works, which costs the job nothing. In `crowded` it also
# shares its CPU with a process that never yields.
# expect: slow
# expect in overlapped: healthy
# expect in crowded: healthy
# marks: 1
# cause in input: input
# cause in device: device
# variants: input device overlapped crowded
# modes: slow
# torch: 2.5
# gpu: stand-in
import itertools
import os
import subprocess
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


class Clips(torch.utils.data.IterableDataset):
    def __init__(self, slow):
        self.slow = slow

    def __iter__(self):
        for step in itertools.count():
            if self.slow:
                if step == 2:
                    hang.culprit(1)
                time.sleep(0.1)
            yield step


def main(rank):
    x, fault = torch.ones(64, device="cuda"), gpu_job.variant if rank == 1 else ""
    if fault == "crowded":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        subprocess.Popen(["sh", "-c", "while :; do :; done"])
    for step in torch.utils.data.DataLoader(Clips(fault == "input"), None):
        gpu_job.compute(0.2 if fault == "device" else 0.1)
        if gpu_job.variant == "device":
            if step == 2 and fault:
                hang.culprit(rank)
            torch.cuda.synchronize()
        dist.all_reduce(x)
        if fault in ("overlapped", "crowded"):
            if step == 2:
                hang.steady()
            time.sleep(0.06)
        x[0].item()


gpu_job.launch(main, 2)
