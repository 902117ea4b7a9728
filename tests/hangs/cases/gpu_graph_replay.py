# The step, with its collective, is replayed from a CUDA graph. Rank 1 is late.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# advice in stripped: It is in a long sleep | No record shows
# marks: 3
# says: for rank 1
# torch: 2.11
# gpu: stand-in
# matrix: only
# variants: hung stripped healthy
# expect in healthy: healthy
# gpu in stripped: stripped
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    x, graph = torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()
    gpu_job.compute(0)
    dist.all_reduce(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        gpu_job.compute(0.1)
        dist.all_reduce(x)
    for late in gpu_job.steps(rank, late_rank=1):
        if late:
            hang.culprit(rank)
            time.sleep(3600)
        graph.replay()
        torch.cuda.synchronize()


gpu_job.launch(main, 3)
