# Rank 1 raises, but a thread that is no daemon keeps its process, and so its sockets, alive.
# expect: stall
# certainty: inferred
# certainty in live: proven inferred
# why: the proof is rank 1's barrier, which may come before the probe on Gloo is planted
# advice: The script has ended
# marks: 3
# torch: 1.13
# says: interpreter shutdown after ValueError: loss is nan
import queue
import subprocess
import sys
import tempfile
import threading
from datetime import timedelta

import hang
import torch
import torch.distributed as dist

WORLD = 2


def upload(files, rank):
    if rank == 1:
        hang.culprit(rank)
    files.get()


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    threading.Thread(target=upload, args=(queue.Queue(), rank)).start()
    dist.barrier()
    hang.waiter(rank)
    if rank == 1:
        raise ValueError("loss is nan")
    dist.all_reduce(torch.ones(4))


if len(sys.argv) > 1:
    main(int(sys.argv[1]), sys.argv[2])
else:
    folder = tempfile.mkdtemp()
    for process in [subprocess.Popen([sys.executable, __file__, str(rank), folder]) for rank in range(WORLD)]:
        process.wait()
