# An Accelerate job trains for ever, and gathers its loss after each epoch.
# expect: healthy
# marks: 2
# torch: 2.1
# matrix: only
# needs: accelerate
import itertools
import os
import socket
import sys

import hang
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader


def train():
    accelerator = Accelerator(cpu=True)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(torch.randn(64, 8), batch_size=4, num_workers=1, multiprocessing_context="fork")
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for epoch in itertools.count():
        for x in loader:
            optimizer.zero_grad()
            loss = model(x).square().mean()
            accelerator.backward(loss)
            optimizer.step()
        accelerator.print(accelerator.gather(loss).mean())
        accelerator.wait_for_everyone()
        if epoch == 1:
            hang.steady()


if "LOCAL_RANK" in os.environ:
    train()
else:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master_addr=127.0.0.1", f"--master_port={port}"]
    os.execv(sys.executable, [*torchrun, "--nproc_per_node=2", __file__])
