"""Eight DDP ranks, of which the last stops coming after 100 steps. It prints a line then."""

import multiprocessing
import os
import tempfile
import time

import torch
import torch.distributed as dist

RANKS, STEPS = 8, 100


def main(rank: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    for step in range(2 * STEPS):
        if (rank, step) == (RANKS - 1, STEPS):
            print("late", flush=True)
            time.sleep(600)
        model(torch.ones(64)).sum().backward()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    store = tempfile.mkdtemp()
    for number in range(RANKS):
        multiprocessing.get_context("fork").Process(target=main, args=(number, store)).start()
