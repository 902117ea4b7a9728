# Only rank 0 gathers an FSDP model's parameters for a checkpoint. The others wait for it at a barrier.
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# marks: 3
# torch: 2.16
# says: all_gather\w* #
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WORLD = 3


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model = torch.nn.Sequential(torch.nn.Linear(12, 12), torch.nn.Linear(12, 3))
    fully_shard(model, mesh=init_device_mesh("cpu", (WORLD,)))
    for _ in range(3):
        model(torch.randn(4, 12)).sum().backward()
    if rank == 0:
        hang.culprit(rank)
        torch.save(model[0].weight.full_tensor().clone(), f"{folder}/weight.pt")
    else:
        hang.waiter(rank)
    dist.barrier()


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
