# A trainer keeps a server's only thread busy, and does little but wait for the values of its RRefs.
# expect: healthy
# marks: 1
# torch: 2.1
import os
import time

import hang
import torch.distributed.rpc as rpc
import torch.multiprocessing as mp


def rollout():
    time.sleep(0.2)
    return 1


def main(rank):
    options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=1)
    rpc.init_rpc(("trainer", "server")[rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 0:
        hang.steady()
        while True:
            rpc.remote("server", rollout).to_here()
    rpc.shutdown()


os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", TP_SOCKET_IFNAME="lo")
mp.start_processes(main, nprocs=2, start_method="fork")
