# Under mp.spawn, with a file as the store, rank 1 blocks on a socket before it has said who it is.
# expect: stall
# certainty: inferred
# advice: The connection is open, but
# marks: 3
# torch: 1.13
# says: store: the other ranks to call init_process_group
import socket
import tempfile
from datetime import timedelta

import hang
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 3


def main(index, folder):
    if index == 1:
        licence_server = socket.create_server(("127.0.0.1", 0))
        hang.culprit(index)
        socket.create_connection(licence_server.getsockname()).recv(1)
    hang.waiter(index)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, index)


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
