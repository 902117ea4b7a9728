"""Two of the eight ranks of the jobs of tests/support/gpu_cluster.py. Each line of its input starts a new job."""

import json
import os
import sys
import time
from pathlib import Path

import gpu_job
import hang
import torch
import torch.distributed as dist

FIRST_RANK, SIZE = int(sys.argv[1]), 8


def run(collective, x, everyones):
    if collective == "all_reduce":
        dist.all_reduce(x)
    elif collective == "all_gather":
        dist.all_gather_into_tensor(everyones, x)
    else:
        dist.reduce_scatter_tensor(x, everyones)
    torch.cuda.synchronize()


def main(rank, store, collective, elements):
    """The test says in files when a rank's GPU is to stop, or the rank to leave or to write its dump and sleep."""
    torch.cuda.set_device(rank % 2)
    hang.waiter(rank)
    dist.init_process_group("nccl", store, gpu_job.HOUR, SIZE, rank)
    x, everyones = torch.ones(elements, device="cuda"), torch.ones(SIZE * elements, device="cuda")
    stop, leave, sleep = (Path(f"{order}{rank}") for order in ("stop", "leave", "sleep"))
    for step in range(1_000_000):
        run(collective, x, everyones)
        if step == 1:
            hang.steady()
        if stop.exists():
            gpu_job.faults.standInStopGpuAfter(int(stop.read_text()))
            stop.unlink()
        if leave.exists():
            dist.distributed_c10d._abort_process_group()
            leave.unlink()
            time.sleep(3600)
        if step == 3 and sleep.exists():
            time.sleep(2)  # The Flight Recorder learns by polling that a collective has finished.
            Path(f"trace_{rank}").write_bytes(gpu_job.flight_record())
            sleep.unlink()
            time.sleep(3600)


print("ready", flush=True)
for line in sys.stdin:
    job = json.loads(line)
    for rank in (FIRST_RANK, FIRST_RANK + 1):
        if os.fork() == 0:
            os.chdir(job["folder"])
            os.environ.update(job["environment"], RANK=str(rank), LOCAL_RANK=str(rank % 2), WORLD_SIZE=str(SIZE))
            main(rank, job["store"], job["collective"], job["elements"])
