# Rank 0 queues a collective that rank 1 skips, and goes on to sleep. Only its watchdog notices.
# expect: stall
# certainty: proven
# advice: It is in a long sleep
# advice in live: any
# why: the finding may come during the short sleep before the long one, or just after it
# marks: 1
# says: for rank 1.*in the watchdog
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import time
import torch
import torch.distributed as dist


def main(rank):
    loss = torch.ones(1, device="cuda")
    for _ in range(4):
        dist.all_reduce(loss)
    if rank == 0:
        dist.all_reduce(loss)
        time.sleep(3600)
    time.sleep(3)
    hang.culprit(rank)
    time.sleep(3600)


gpu_job.launch(main, 2)
