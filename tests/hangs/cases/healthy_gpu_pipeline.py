# Two stages send to each other, and one of them runs far ahead of its GPU between synchronisations.
# expect: healthy
# marks: 2
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    activations = torch.ones(64, device="cuda")
    for step in range(100_000):
        for _ in range(8):
            torch.cuda._sleep(30_000_000)
            (dist.send if rank == 0 else dist.recv)(activations, 1 - rank)
        dist.all_reduce(activations)
        torch.cuda.synchronize()
        if step == 1:
            hang.steady()


gpu_job.launch(main, 2)
