# With TORCH_GLOO_LAZY_INIT, init_process_group returns without the other ranks. One of them is still fetching data.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 2
# never: is not running
# torch: 2.8
import os
import time
from datetime import timedelta

import hang
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank):
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    store = dist.TCPStore("127.0.0.1", 29500, is_master=True, wait_for_workers=False, timeout=timedelta(hours=1))
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(hours=1))
    hang.waiter(rank)
    dist.barrier()


os.environ["TORCH_GLOO_LAZY_INIT"] = "1"
mp.start_processes(main, nprocs=2, start_method="fork")
