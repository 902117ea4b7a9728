# Rank 2's GPU stops in the middle of a collective. It shares its host with rank 3, and the hop between those two passes
# no proxy. With `graph`, the proxy hears of an operation only once the GPU comes to it. In a tree, the counters may fit
# either GPU of the host.
# expect: stall
# certainty: inferred
# advice: look at that GPU
# cause: device
# marks: 4
# says: the GPU of rank 2 is stuck \(\S+, 0000:1a:00.0\)
# advice in tree: look at th
# says in tree: the GPU of (rank 2|one of ranks 2,3) is stuck
# torch: 2.11
# gpu: stand-in
# variants: ring tree all_to_all graph healthy
# expect in healthy: healthy
import os

import gpu_job
import hang
import torch
import torch.distributed as dist

if gpu_job.variant == "tree":
    os.environ["NCCL_ALGO"] = "Ring;allreduce:Tree"


def main(rank):
    x, routed, graph = torch.ones(1 << 22, device="cuda"), torch.ones(1 << 22, device="cuda"), torch.cuda.CUDAGraph()
    gpu_job.compute(0)
    dist.all_reduce(x)
    torch.cuda.synchronize()
    if gpu_job.variant == "graph":
        with torch.cuda.graph(graph):
            dist.all_reduce(x)
    for stops in gpu_job.steps(rank, late_rank=2):
        if stops:
            hang.waiter(rank)
            gpu_job.compute(3600) if gpu_job.variant == "graph" else gpu_job.faults.standInStopGpuAfter(41)
        if gpu_job.variant == "graph":
            graph.replay()
        else:
            dist.all_to_all_single(routed, x) if gpu_job.variant == "all_to_all" else dist.all_reduce(x)
        torch.cuda.synchronize()


gpu_job.launch(main, 4, before_joining=gpu_job.hosts_of(2))
