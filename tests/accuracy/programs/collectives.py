"""Clusters points that are spread over three ranks, with plain collectives."""

import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

STEPS, PAUSE, RANKS, CLUSTERS = int(sys.argv[1]), float(sys.argv[2]), 3, 4


def assign(centres):
    time.sleep(PAUSE)
    points = torch.randn(64, 8)
    distances, nearest = torch.cdist(points, centres).min(1)
    sums = torch.zeros(CLUSTERS, 8).index_add_(0, nearest, points)
    return sums, distances.sum()


def cluster(rank):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    centres = torch.randn(CLUSTERS, 8)
    dist.broadcast(centres, 0)
    for step in range(STEPS):
        sums, inertia = assign(centres)
        inertias = [torch.zeros(()) for _ in range(RANKS)]
        dist.all_reduce(sums)
        dist.all_gather(inertias, inertia)
        centres = torch.nn.functional.normalize(centres + sums / 100)
        if rank == 0:
            print("step", step, sum(inertias).item())
        if step % 6 == 5:
            dist.broadcast(centres, 0)
            dist.barrier()
    dist.barrier()
    dist.destroy_process_group()


def main():
    mp.start_processes(cluster, (), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
