# Rank 0 keeps a receive posted for a message from rank 2 that is not due. All wait for rank 1, on another group.
# expect: stall
# certainty: proven
# advice: It is in a long sleep
# marks: 3
# says: 2 of 3 ranks .* for rank 1
# torch: 2.11
# gpu: stand-in
# matrix: only
# never: recv|barrier
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    control, x, message = dist.new_group(timeout=gpu_job.HOUR), *torch.ones(2, 64, device="cuda")
    dist.all_reduce(x, group=control)
    if rank != 1:
        (dist.recv if rank == 0 else dist.send)(message, 2 - rank, control)
    dist.all_reduce(x)
    torch.cuda.synchronize()
    posted = [dist.irecv(message, 2, control)] if rank == 0 else []
    for late in gpu_job.steps(rank, late_rank=1):
        if late:
            hang.culprit(rank)
            time.sleep(3600)
        dist.all_reduce(x)
        torch.cuda.current_stream().synchronize()
    return posted


gpu_job.launch(main, 3, backend="cpu:gloo,cuda:nccl")
