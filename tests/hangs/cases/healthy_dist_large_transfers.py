# Collectives of different sizes overlap and take a while, each rank receives before it has finished sending, and a
# second thread uses a group of its own.
# expect: healthy
# marks: 2
# torch: 1.13
import itertools
import threading
import time
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 2


def heartbeat(group):
    while True:
        time.sleep(0.1 + 0.3 * dist.get_rank())
        dist.barrier(group)


def main(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    threading.Thread(target=heartbeat, args=(dist.new_group(),), daemon=True).start()
    large, small, received = torch.zeros(40_000_000), torch.zeros(9_000_000), torch.zeros(40_000_000)
    for step in itertools.count():
        for work in [dist.all_reduce(large, async_op=True), dist.broadcast(small, src=step % WORLD, async_op=True)]:
            work.wait()
        sending = dist.isend(large, dst=1 - rank)
        dist.recv(received, src=1 - rank)
        sending.wait()
        if step == 0:
            hang.steady()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
