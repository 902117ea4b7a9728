# The cluster was started with `ray start`, so its workers do not descend from the driver. An actor's training thread,
# which is not its main one, never comes to the collective that its twin waits in.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 3
# torch: 2.1
# needs: ray
# matrix: only
import os
import subprocess
import sys
import threading
import time
from datetime import timedelta

import hang
import ray


@ray.remote(num_cpus=0)
class Worker:
    def run(self, rank, folder):
        thread = threading.Thread(target=train, args=(rank, folder))
        thread.start()
        thread.join()


def train(rank, folder):
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), 2, rank)
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    dist.barrier()


options = ["--num-cpus=1", "--include-dashboard=false", "--object-store-memory=80000000", f"--temp-dir={os.getcwd()}"]
start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--disable-usage-stats", *options]
subprocess.run(start, check=True)
ray.init("127.0.0.1:6379")
workers = [Worker.remote() for _ in range(2)]
hang.waiter()
ray.get([worker.run.remote(rank, os.getcwd()) for rank, worker in enumerate(workers)])
