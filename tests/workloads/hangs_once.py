"""Trains with a checkpoint at each step. The last rank meets the trouble that TROUBLE names, unless it has resumed."""

import datetime
import os
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS, TROUBLED_STEP = 20, 10
# After a timeout, as a job that writes a last checkpoint does.
SAVES_FOR_S = 10


def fetch_labels():
    threading.Event().wait()


def export_model():
    with open("model.bin", "wb", buffering=0) as file:
        for _ in range(250):
            file.write(bytes(50_000))
            time.sleep(0.1)


if os.environ.get("TROUBLE") == "before_joining" and os.environ["RANK"] == "1":
    with (lock := threading.Lock()):
        lock.acquire()
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=int(os.environ.get("TIMEOUT_S", "600"))))
checkpoint = Path("checkpoint")
first = int(checkpoint.read_text()) if checkpoint.exists() else 0
for step in range(first, STEPS):
    if step == TROUBLED_STEP and first == 0 and dist.get_rank() == dist.get_world_size() - 1:
        globals()[os.environ.get("TROUBLE", "fetch_labels")]()
    try:
        dist.all_reduce(torch.ones(4), group=group)
    except RuntimeError:
        time.sleep(SAVES_FOR_S * ("TIMEOUT_S" in os.environ))
        raise
    if dist.get_rank() == 0:
        checkpoint.write_text(str(step))
    time.sleep(0.1)
if dist.get_rank() == 0:
    Path("finished").write_text(f"from step {first}")
dist.destroy_process_group()
