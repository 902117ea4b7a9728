# Rank 1 raises, and its interpreter then spends a long time in the user's exit handler. Rank 0 waits for it in
# a collective.
# expect: stall
# certainty: proven
# advice: any
# why: The exit handler has a line of its own once the shutdown has been watched for the threshold.
# says: is busy shutting down.*interpreter shutdown after ValueError: loss is nan
# never: still computing
# marks: 2
# torch: 1.13
import atexit
import hashlib
import subprocess
import sys
import tempfile
from datetime import timedelta

import hang


def train(rank, folder):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), 2, rank)
    dist.all_reduce(torch.ones(4))
    if rank == 1:
        atexit.register(lambda: hashlib.pbkdf2_hmac("sha256", b"cache", b"salt", 2**31 - 1))
        hang.culprit(rank, line=False)
        raise ValueError("loss is nan")
    hang.waiter(rank)
    dist.all_reduce(torch.ones(4))


if len(sys.argv) > 1:
    train(int(sys.argv[1]), sys.argv[2])
else:
    folder = tempfile.mkdtemp()
    for process in [subprocess.Popen([sys.executable, __file__, str(rank), folder]) for rank in range(2)]:
        process.wait()
