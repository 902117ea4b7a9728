# A sharded model trains while async_save writes the last checkpoint to slow storage, on a group of its own.
# expect: healthy
# matrix: only
# marks: 2
# torch: 2.6
import itertools
import tempfile
import time
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WORLD = 2


class SlowStorage(dcp.FileSystemWriter):
    def write_data(self, plan, planner):
        time.sleep(4 if dist.get_rank() == 0 else 0.1)
        return super().write_data(plan, planner)


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    saving, saved = dist.new_group(backend="gloo"), None
    model = fully_shard(torch.nn.Linear(32, 32), mesh=init_device_mesh("cpu", (WORLD,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in itertools.count():
        model(torch.randn(4, 32)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.05)
        if step % 90 == 0:
            if saved:
                saved.result()
            storage = SlowStorage(f"{folder}/step{step}")
            saved = dcp.async_save(model.state_dict(), storage_writer=storage, process_group=saving)
        if step == 1:
            hang.steady()


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
