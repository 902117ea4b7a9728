"""Eight ranks that print `step_ms N` once a second.

usage: wide_job.py             They have 1,000 threads between them, most idle and some on a timer.
       wide_job.py FOLDER...   Each imports PyTorch from its own folder, and has eight DataLoader workers.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
import time

RANKS, THREADS, WORKERS = 8, 1000, 8


def monitor() -> None:
    while not threading.Event().wait(10):
        pass


def main(rank: int, folder: str) -> None:
    environments = sys.argv[1:]
    sys.path[:0] = environments[rank : rank + 1]
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    for number in range(0 if environments else THREADS // RANKS - len(os.listdir("/proc/self/task"))):
        threading.Thread(target=monitor if number < 2 else threading.Event().wait, daemon=True).start()
    loader = torch.utils.data.DataLoader(range(10**9), num_workers=WORKERS if environments else 0)
    gradient = torch.ones(1024)
    for step, _ in enumerate(loader):
        time.sleep(0.1)
        dist.all_reduce(gradient.fill_(1))
        if rank == 0 and step % 10 == 0:
            print("step_ms 100", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    store = tempfile.mkdtemp()
    for number in range(RANKS):
        multiprocessing.get_context("fork").Process(target=main, args=(number, store)).start()
