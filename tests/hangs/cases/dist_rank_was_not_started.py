# The world has two ranks, and only one process. Slurm's variables show that a batch script has run it without srun, or
# nothing tells whether the other was started: there are no such variables, or they are those of a step.
# expect: abandoned
# certainty: inferred
# advice: No process was seen to be that rank
# advice in slurm: Start the script with srun
# says: rank 1 is not running
# says in slurm: rank 1 was never started
# never: dmesg|ended
# variants: by_hand slurm under_srun
# marks: 2
# torch: 1.13
import os
import sys
from datetime import timedelta

import hang

if "STARTED" not in os.environ:
    added = {"STARTED": "1"}
    if sys.argv[1] != "by_hand":
        added |= {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_NNODES": "1", "SLURM_PROCID": "0"}
    if sys.argv[1] == "under_srun":
        added["SLURM_STEP_ID"] = "0"
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | added)

import torch.distributed as dist

hang.gone(1)
hang.waiter(0)
dist.init_process_group("gloo", "tcp://127.0.0.1:29500", timedelta(hours=1), 2, 0)
