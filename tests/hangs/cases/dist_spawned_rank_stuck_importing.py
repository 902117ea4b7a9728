# One of mp.spawn's children hangs while it imports the script, before it has loaded PyTorch or been told its rank.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 3
# torch: 1.13
import multiprocessing
import time
from datetime import timedelta

import hang

if multiprocessing.current_process().name.endswith("-2"):
    hang.culprit(1)
    time.sleep(3600)

import torch.distributed as dist  # noqa: E402
import torch.multiprocessing as mp  # noqa: E402

WORLD = 3


def main(index):
    hang.waiter(index)
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", timedelta(hours=1), WORLD, index)


if __name__ == "__main__":
    mp.spawn(main, nprocs=WORLD)
