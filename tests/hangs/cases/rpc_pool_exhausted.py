# Each call on a server makes another call on that server, and there are as many at once as it has threads.
# After https://github.com/pytorch/pytorch/issues/26362
# expect: deadlock
# certainty: inferred
# advice: The callee's pool has no thread
# marks: 3
# says: num_worker_threads
# torch: 2.1
import os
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
    hang.culprit()
    return rpc.rpc_sync("server", inner)


def main(rank):
    options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=THREADS, rpc_timeout=3600)
    rpc.init_rpc(("trainer", "server")[rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 0:
        rpc.rpc_sync("server", inner)
        futures = [rpc.rpc_async("server", outer) for _ in range(THREADS)]
        hang.waiter()
        futures[0].wait()
    rpc.shutdown()


os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", TP_SOCKET_IFNAME="lo")
mp.start_processes(main, nprocs=2, start_method="fork")
