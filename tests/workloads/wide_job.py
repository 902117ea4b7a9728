"""Eight ranks with 1,000 threads between them, most idle and some on a timer. Prints `step_ms N` once a second."""

import os
import tempfile
import threading
import time

import torch
import torch.distributed as dist

RANKS, THREADS = 8, 1000


def monitor() -> None:
    while not threading.Event().wait(10):
        pass


def main(rank: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    for number in range(THREADS // RANKS - len(os.listdir("/proc/self/task"))):
        threading.Thread(target=monitor if number < 2 else threading.Event().wait, daemon=True).start()
    gradient = torch.ones(1024)
    while True:
        for _ in range(10):
            time.sleep(0.1)
            dist.all_reduce(gradient.fill_(1))
        if rank == 0:
            print("step_ms 100", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=RANKS, start_method="fork")
