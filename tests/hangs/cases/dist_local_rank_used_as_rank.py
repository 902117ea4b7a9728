# The script passes its local rank as the global one. Two "nodes" of two processes so claim ranks 0, 1, 0, 1 of four,
# and all wait for ranks 2 and 3, which nobody is. (A file is the store, so that two rank 0s fit on one host.)
# The second node's processes are the wrong ones; blaming their twins too is fair.
# expect: mismatch
# certainty: inferred
# advice: Each process needs its own rank
# marks: 4
# never: is not running
# torch: 2.1
# matrix: only
import os
import subprocess
import sys
import tempfile
from datetime import timedelta

import hang

WORLD = 4

if len(sys.argv) > 1:
    import torch.distributed as dist

    local_rank = int(os.environ["LOCAL_RANK"])
    (hang.culprit if os.environ["NODE_RANK"] == "1" else hang.suspect)()
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", timedelta(hours=1), WORLD, local_rank)
    dist.barrier()
else:
    command = [sys.executable, __file__, tempfile.mkdtemp()]
    places = [
        dict(NODE_RANK=str(r // 2), LOCAL_RANK=str(r % 2), RANK=str(r), WORLD_SIZE=str(WORLD)) for r in range(WORLD)
    ]
    for process in [subprocess.Popen(command, env=os.environ | place) for place in places]:
        process.wait()
