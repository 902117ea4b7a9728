# Under torchrun, the scalar reduce that sums the loss for the log sits inside `if rank == 0`.
# The other ranks go on to the next step and wait in DDP's all-reduce.
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# marks: 3
# says: all_reduce #\d+ on group 0 \(float32 x 68\)
# torch: 2.1
import os
import socket
import sys
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

LOG_EVERY = 5


def train():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    model = DistributedDataParallel(torch.nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 100):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(torch.randn(8, 16)), torch.randint(4, (8,)))
        if step == LOG_EVERY + 1:
            hang.waiter(rank)
        loss.backward()
        optimizer.step()
        if rank == 0 and step % LOG_EVERY == 0:
            total = loss.detach().clone()
            hang.culprit(rank)
            dist.reduce(total, dst=0)
            print(f"step {step}: loss {total.item() / dist.get_world_size():.3f}")


if "LOCAL_RANK" in os.environ:
    train()
else:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master_addr=127.0.0.1", f"--master_port={port}"]
    os.execv(sys.executable, [*torchrun, "--nproc_per_node=3", __file__])
