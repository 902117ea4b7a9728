# Both threads of a server's pool wait for a further call on that server, through a future, an RRef or a recursion.
# expect: deadlock
# certainty: inferred
# advice: none
# marks: 3
# says: server's RPC pool is in a call, and num_worker_threads is 2
# variants: future rref recursion
# torch: 2.1
import os
import sys
import threading

import hang
import torch.distributed.rpc as rpc
import torch.multiprocessing as mp

THREADS = 2
all_running = threading.Barrier(THREADS)


def inner():
    return 1


def outer():
    all_running.wait()
    if sys.argv[1] == "future":
        hang.culprit()
        return rpc.rpc_async("server", inner).wait()
    if sys.argv[1] == "rref":
        hang.culprit()
        return rpc.remote("server", inner).to_here()
    hang.culprit()
    return rpc.rpc_sync("server", outer)


def main(rank):
    options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=THREADS, rpc_timeout=3600)
    rpc.init_rpc(("trainer", "server")[rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 0:
        rpc.rpc_sync("server", inner)
        results = [rpc.remote("server", outer) for _ in range(THREADS)]
        hang.waiter()
        results[0].to_here()
    rpc.shutdown()


os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", TP_SOCKET_IFNAME="lo")
mp.start_processes(main, nprocs=2, start_method="fork")
