# save() returns at once on all ranks but the first, and so only that one comes to the barrier at its end. The others go
# on to the next step.
# After https://github.com/EleutherAI/sparsify/pull/5
# expect: mismatch
# certainty: proven
# advice: Make it on every rank, or
# marks: 3
# says: if rank != 0
# never: model\.join
# torch: 1.13
# matrix: only
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 3


def save(rank, model, folder):
    if rank != 0:
        return
    torch.save(model.state_dict(), f"{folder}/model.pt")
    hang.culprit(rank)
    dist.barrier()


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    for step in range(8):
        if step == 4:
            hang.waiter(rank)
        model(torch.randn(8, 16)).sum().backward()
        if step == 3:
            save(rank, model, folder)


mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
