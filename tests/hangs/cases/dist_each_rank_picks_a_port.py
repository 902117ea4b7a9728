# The search for a free port runs inside each rank, so they get different ones. Rank 0 serves its store and waits for
# clients; rank 1 tries for ever to connect to a port where nobody listens.
# expect: mismatch
# certainty: inferred
# advice: Choose the address and port once
# marks: 2
# says: port
# never: is not running
# torch: 1.13
import os
import socket
from datetime import timedelta

import hang
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 2


def main(rank):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    (hang.culprit if rank else hang.suspect)(rank)
    dist.init_process_group("gloo", rank=rank, world_size=WORLD, timeout=timedelta(hours=1))
    dist.barrier()


if __name__ == "__main__":
    mp.spawn(main, nprocs=WORLD)
