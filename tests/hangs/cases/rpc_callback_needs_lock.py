# torch.distributed.rpc: the trainer holds a lock over rpc_sync, and the server calls back into it.
# expect: deadlock
# certainty: inferred
# advice: Release the lock before waiting for
# marks: 3
# torch: 2.1
import os
import threading
import time
import hang
import torch
import torch.distributed.rpc as rpc
import torch.multiprocessing as mp

HEALTHY = "HEALTHY" in os.environ
lock = threading.Lock()


def version():
    hang.culprit()
    with lock:
        return 1


def push(gradient, check):
    if check:
        hang.culprit()
        rpc.rpc_sync("w0", version)
    return gradient


def main(rank):
    os.environ.update(TP_SOCKET_IFNAME="lo")
    # Rank 0 would take a TCP store down with it in `shutdown`, while rank 1 may still be reading from it.
    store = f"file://{os.getcwd()}/store"
    rpc.init_rpc(
        f"w{rank}",
        rank=rank,
        world_size=2,
        rpc_backend_options=rpc.TensorPipeRpcBackendOptions(num_worker_threads=2, rpc_timeout=3600, init_method=store),
    )
    if rank == 0:
        for step in range(130):
            with lock:
                if step == 3 and not HEALTHY:
                    hang.culprit()
                    rpc.rpc_sync("w1", push, (torch.ones(4), True))
                rpc.rpc_sync("w1", push, (torch.ones(4), False))
            time.sleep(0.1)
    rpc.shutdown()


if __name__ == "__main__":
    mp.start_processes(main, nprocs=2, start_method="fork")
