# Behind a collective that rank 1 is late for, the others launch a kernel for the first time, and wait to load it.
# expect: stall
# certainty: proven
# advice: It is in a long sleep
# marks: 3
# says: for rank 1.*to load a kernel
# torch: 2.5
# gpu: stand-in
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    x = torch.ones(64, device="cuda")
    for step, late in enumerate(gpu_job.steps(rank, late_rank=1)):
        if late:
            hang.culprit(rank)
            time.sleep(3600)
        dist.all_reduce(x)
        if step == 3:
            x.tanh_()
        torch.cuda.synchronize()


gpu_job.launch(main, 3)
