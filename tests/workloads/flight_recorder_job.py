"""Three ranks that go wrong and leave the Flight Recorder's dumps. Arguments: BACKEND TROUBLE FOLDER"""

import os
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import gpu_job
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

BACKEND, TROUBLE, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
SIZE, ODD = 3, 1


def time_out(rank, x):
    """PyTorch writes the dumps itself, and then ends the rank."""
    if rank == ODD:
        time.sleep(3600)
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=2))
    dist.all_reduce(x)
    x.cpu()


def main(rank, store):
    if BACKEND == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(BACKEND, f"file://{store}/store", gpu_job.HOUR, SIZE, rank)
    pair, x = dist.new_group([0, 2]), torch.ones(1 << 22, device="cuda" if BACKEND == "nccl" else "cpu")
    for _ in range(3):
        if rank != ODD:
            dist.all_reduce(x[:4], group=pair)
        dist.all_reduce(x[:4])  # The last call of a late rank.
        x[:1].cpu()
    if TROUBLE == "timeout":
        time_out(rank, x)
    elif TROUBLE == "mismatch" and rank == ODD:
        dist.broadcast(x, 0, async_op=True)
    elif TROUBLE == "mismatch" or (TROUBLE == "late" and rank != ODD):
        dist.all_reduce(x, async_op=True)
    time.sleep(2)  # The recorder learns by polling that a collective has finished.
    for form, suffix in (("", ""), ("_json", ".json")):
        (FOLDER / f"trace_{rank}{suffix}").write_bytes(gpu_job.flight_record(form, BACKEND))
    (FOLDER / f"unused_{rank}").write_bytes(gpu_job.flight_record("", "gloo" if BACKEND == "nccl" else "nccl"))
    Path(store, f"done{rank}").touch()
    while len(list(Path(store).glob("done*"))) < SIZE:
        time.sleep(0.05)
    os._exit(0)


os.environ.update(TORCH_FR_DUMP_TEMP_FILE=f"{FOLDER}/trace_", TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="1000")
with tempfile.TemporaryDirectory() as folder:
    ranks = mp.start_processes(main, args=(folder,), nprocs=SIZE, start_method="fork", join=False).processes
    for rank in (0, 2):
        ranks[rank].join()
    ranks[ODD].kill()
    sys.exit(ranks[0].exitcode)
