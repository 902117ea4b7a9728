# Under torchrun, which shows only rank 0's output, rank 1 sits at the prompt of torch.distributed.breakpoint().
# Rank 0 waits in that function's barrier, on the same line of the script.
# expect: stall
# certainty: proven
# advice: It has stopped at a breakpoint()
# marks: 2
# says: debugger|pdb
# torch: 2.3
# matrix: only
import os
import sys
import tempfile
from datetime import timedelta

import hang

if "RANK" not in os.environ:
    options = [
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--tee=3",
        "--local-ranks-filter=0",
        f"--log-dir={tempfile.mkdtemp()}",
    ]
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *options, __file__])

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=timedelta(hours=1))
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
(hang.culprit if rank == 1 else hang.waiter)(rank)
dist.breakpoint(rank=1)
model(torch.randn(8, 16)).sum().backward()
