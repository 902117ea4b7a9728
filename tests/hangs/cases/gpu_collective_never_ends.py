# All ranks issue the same one-element all-reduce, and it never ends on rank 1. The others go on to the next.
# Only the Flight Recorder, which older releases keep off, shows that all the arguments agree.
# expect: stall
# certainty: inferred
# advice: The program's calls agree
# cause: device
# marks: 3
# says: calls agree; the GPU of rank 1 is stuck \(\S+, 0000:19:00.0\)
# torch: 2.11
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    loss = torch.ones(1, device="cuda")
    for step in range(100):
        if step == 4:
            hang.waiter(rank)
            if rank == 1:
                gpu_job.faults.standInLoseNextCollective()
        dist.all_reduce(loss)
        loss.item()


gpu_job.launch(main, 3)
