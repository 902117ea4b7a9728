# A DDP communication hook's callback runs on a Gloo worker, and needs a lock that rank 0 holds around backward().
# expect: deadlock
# certainty: inferred
# advice: Release the lock before waiting for
# marks: 3
# torch: 1.13
# says: collective_callback:
import threading
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 2
stats_lock, rank0_chained = threading.Lock(), mp.Event()


def record(future):
    if dist.get_rank() == 0:
        hang.culprit(0)
        with stats_lock:
            pass
    return future.value()[0]


def hook(chained, bucket):
    if dist.get_rank() == 1:
        chained.wait()  # So that rank 0 has chained its callback before the all-reduce ends.
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(record)
    chained.set()
    return future


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    model.register_comm_hook(rank0_chained, hook)
    with stats_lock:
        if rank == 0:
            hang.culprit(rank)
        model(torch.randn(2, 8)).sum().backward()
    hang.waiter(rank)
    dist.barrier()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
