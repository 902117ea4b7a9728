"""Three DDP ranks with a fault that aims to cost a given share of the time, until the launcher gets SIGUSR1.

usage: straggler.py input|compute|gc SHARE
"""

import gc
import itertools
import mmap
import signal
import sys
import time

import torch
import training

FAULT, SHARE = sys.argv[1], float(sys.argv[2])
STEP_S = 0.04
DELAY_S = STEP_S * SHARE / (1 - SHARE)
mended = mmap.mmap(-1, 1)


def for_the_delay(work):
    end = time.monotonic() + DELAY_S
    while not mended[0] and time.monotonic() < end:
        work()


class Samples(torch.utils.data.IterableDataset):
    def __init__(self, slow):
        self.slow = slow

    def __iter__(self):
        while True:
            if self.slow and not mended[0]:
                time.sleep(STEP_S + DELAY_S)
            yield torch.ones(4, 64)


def main(rank):
    net = training.model()
    batches = iter(torch.utils.data.DataLoader(Samples(FAULT == "input" and rank == 1), None, num_workers=1))
    gc.freeze()
    index, start, first = [[number] for number in range(20_000)], time.monotonic(), 0
    for step in itertools.count(1):
        training.step(net, next(batches))
        if FAULT == "compute" and rank == 1:
            for_the_delay(lambda: sum(range(10_000)))
        if FAULT == "gc" and step % 3 == rank and index:
            for_the_delay(gc.collect)
        if rank == 0 and (elapsed := time.monotonic() - start) >= 1:
            print("step_ms", 1000 * elapsed / (step - first), flush=True)
            start, first = time.monotonic(), step


signal.signal(signal.SIGUSR1, lambda *_: mended.write_byte(1))
training.launch(main)
