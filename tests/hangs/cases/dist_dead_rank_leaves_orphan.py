# Rank 1 exits and is reaped. A child that it forked keeps its sockets, and its environment, but is no rank.
# expect: abandoned
# certainty: inferred
# advice: The collective is a symptom
# marks: 2
# torch: 1.13
import os
import subprocess
import sys
import time
from datetime import timedelta

import hang

if "RANK" not in os.environ:
    env = dict(os.environ, MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", WORLD_SIZE="2")
    ranks = [subprocess.Popen([sys.executable, __file__], env=dict(env, RANK=str(rank))) for rank in range(2)]
    sys.exit(sum(process.wait() for process in reversed(ranks)))

import torch.distributed as dist  # noqa: E402

dist.init_process_group("gloo", timeout=timedelta(hours=1))
dist.barrier()
if dist.get_rank() == 1:
    if os.fork() == 0:
        time.sleep(3600)
    hang.gone(1)
    os._exit(0)
hang.waiter(0)
dist.barrier()
