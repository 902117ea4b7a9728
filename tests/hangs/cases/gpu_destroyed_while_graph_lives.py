# All ranks destroy their group while a CUDA graph that captured it is still alive (pytorch#115388).
# expect: stall
# certainty: inferred proven
# why: In PyTorch 2.11, the watchdog also waits for a mutex that the rank holds.
# advice: Delete the graphs first
# advice in stripped: If a CUDA graph has captured the group, delete it first
# marks: 2
# says: the CUDA graphs that captured the group to be deleted
# says in stripped: ranks 0,1 have waited
# never: network|did not finish|other ranks
# torch: 2.11
# gpu: stand-in
# variants: hung stripped healthy
# gpu in stripped: stripped
# expect in healthy: healthy
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    x, graph = torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()
    dist.all_reduce(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
    graph.replay()
    torch.cuda.synchronize()
    if gpu_job.variant == "healthy":
        del graph
        hang.steady()
    else:
        hang.culprit(rank, line=False)
    dist.destroy_process_group()
    time.sleep(3600)


gpu_job.launch(main, 2)
