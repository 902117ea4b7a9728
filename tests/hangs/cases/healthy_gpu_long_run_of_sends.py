# The host queues far more transfers than the threshold has time for, and then waits for them all.
# expect: healthy
# marks: 2
# torch: 2.5
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    x = torch.ones(64, device="cuda")
    dist.all_reduce(x)
    gpu_job.compute(0)
    (dist.send if rank == 0 else dist.recv)(x, 1 - rank)
    for _ in range(120):
        gpu_job.compute(0.5)
        (dist.send if rank == 0 else dist.recv)(x, 1 - rank)
    hang.steady()
    torch.cuda.synchronize()


gpu_job.launch(main, 2)
