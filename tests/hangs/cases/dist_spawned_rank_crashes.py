# Under mp.spawn, which catches the exception, a rank raises and then cannot exit because of a timer thread.
# expect: stall
# certainty: inferred
# certainty in daemon: proven inferred
# why in daemon: an incident is saved as the first wait passes the threshold, and the others may be younger
# advice: The script has ended
# marks: 3
# torch: 2.6
# says: interpreter shutdown after KeyError: 'labels'
import tempfile
import threading
import time
from datetime import timedelta

import hang
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 2


def report():
    hang.culprit(1)
    while True: time.sleep(0.5)


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    hang.waiter(rank)
    if rank == 1:
        threading.Thread(target=report).start()
        print({}["labels"])
    dist.barrier()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
