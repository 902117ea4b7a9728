# A two-stage pipeline trains for ever with batched sends and receives. On each rank, a daemon thread waits at the
# store for an "abort" key that is set only if something fails.
# expect: healthy
# marks: 2
# torch: 2.1
import itertools
import os
import threading
import time
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 2


def listen_for_abort():
    dist.TCPStore("127.0.0.1", 29500, timeout=timedelta(days=30)).wait(["abort"])
    os._exit(1)


def main(rank):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", timedelta(hours=1), WORLD, rank)
    threading.Thread(target=listen_for_abort, daemon=True).start()
    stage, incoming = torch.nn.Linear(64, 64), torch.zeros(8, 64)
    for step in itertools.count():
        outgoing = stage(torch.randn(8, 64)).detach()
        time.sleep(0.3 if rank else 0.05)
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, outgoing, 1 - rank), dist.P2POp(dist.irecv, incoming, 1 - rank)]
        ):
            work.wait()
        if step == 2:
            hang.steady()


if __name__ == "__main__":
    mp.spawn(main, nprocs=WORLD)
