# The script takes the number of the host's devices for its world size, but torchrun was asked for fewer processes.
# After https://github.com/NVIDIA/Megatron-LM/issues/2458
# expect: mismatch
# certainty: inferred
# advice: Leave out the rank and world_size
# marks: 2
# says: torchrun has started 2
# torch: 2.1
# matrix: only
import os
import sys
from datetime import timedelta

import hang

DEVICES = 8
if "RANK" not in os.environ:
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", __file__])

import torch.distributed as dist

rank = int(os.environ["RANK"])
hang.culprit(rank)
dist.init_process_group("gloo", timeout=timedelta(hours=1), world_size=DEVICES, rank=rank)
