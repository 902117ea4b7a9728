"""Ranks that each compute with too many threads, until the launcher gets SIGUSR1. Then they divide the CPUs.

usage: crowded.py RANKS THREADS
"""

import itertools
import mmap
import os
import signal
import sys
import time

import torch
import train
import training

RANKS, THREADS = int(sys.argv[1]), int(sys.argv[2])
mended = mmap.mmap(-1, 1)


def main(rank):
    torch.set_num_threads(THREADS)
    model, batch = train.transformer()
    take_step = train.stepper(torch.nn.parallel.DistributedDataParallel(model) if RANKS > 1 else model, batch)
    start, first = time.monotonic(), 0
    for step in itertools.count(1):
        if mended[0]:
            torch.set_num_threads(max(len(os.sched_getaffinity(0)) // RANKS, 1))
        take_step()
        if rank == 0 and (elapsed := time.monotonic() - start) >= 1:
            print("step_ms", 1000 * elapsed / (step - first), flush=True)
            start, first = time.monotonic(), step


signal.signal(signal.SIGUSR1, lambda *_: mended.write_byte(1))
training.launch(main, RANKS)
