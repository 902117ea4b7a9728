# Each "node" draws its own rendezvous id, so the two torchrun agents share a store but each waits alone for a second
# node. No worker ever starts. Either agent may be blamed, and both must be shown.
# expect: mismatch
# certainty: inferred
# advice: id, such as the scheduler's job
# marks: 2
# says: rendezvous
# torch: 2.1
import os
import subprocess
import sys
import time

import hang

if "TORCHELASTIC_RUN_ID" in os.environ:
    time.sleep(3600)
elif len(sys.argv) > 1:
    from torch.distributed import run

    options = ["--nnodes=2", "--nproc-per-node=1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400"]
    options += [
        f"--rdzv-id={os.getpid()}",
        f"--rdzv-conf=is_host={sys.argv[1]},join_timeout=3600",
        "--local-addr=127.0.0.1",
    ]
    hang.suspect()
    run.main([*options, __file__])
else:
    for agent in [subprocess.Popen([sys.executable, __file__, host]) for host in "10"]:
        agent.wait()
