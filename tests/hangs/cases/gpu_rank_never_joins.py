# Rank 2 never comes to init_process_group. With `unrecorded` it is late for a collective instead, and the Flight
# Recorder is off.
# expect: stall
# certainty: proven inferred
# why: what the ranks wait in before the group exists depends on the release of PyTorch
# advice: It is in a long sleep
# marks: 3
# says: for rank 2
# never: left the group
# torch: 2.5
# gpu: stand-in
# variants: init unrecorded
import os
import time

import gpu_job
import hang
import torch
import torch.distributed as dist

if gpu_job.variant == "unrecorded":
    os.environ["TORCH_FR_BUFFER_SIZE"] = "0"


def come_late(rank):
    if rank == 2:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)


def main(rank):
    x = torch.ones(64, device="cuda")
    for step in range(100):
        if step == 3:
            come_late(rank)
        dist.all_reduce(x)
        torch.cuda.synchronize()


gpu_job.launch(main, 3, **{"before_joining": come_late} if gpu_job.variant == "init" else {})
