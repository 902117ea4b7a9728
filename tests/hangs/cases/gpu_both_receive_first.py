# Two stages that have exchanged before both wait to receive.
# expect: deadlock
# certainty: inferred
# advice: Every recv needs a send
# marks: 2
# never: tag
# torch: 2.11
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    x = torch.ones(64, device="cuda")
    for transfer in (dist.send, dist.recv) if rank == 0 else (dist.recv, dist.send):
        transfer(x, 1 - rank)
    dist.recv(x, 1 - rank)
    hang.culprit(rank)
    torch.cuda.synchronize()


gpu_job.launch(main, 2)
