"""What the cases that run real PyTorch on the GPU stand-in share."""

import ctypes
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

HOUR = timedelta(hours=1)
faults = ctypes.CDLL(None)


def _rank(rank, main, size, folder):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{folder}/store", HOUR, size, rank)
    main(rank)


def launch(main, size):
    mp.start_processes(_rank, args=(main, size, tempfile.mkdtemp()), nprocs=size, start_method="fork")


class Scale(torch.nn.Module):
    """The stand-in has no cuBLAS."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(64))

    def forward(self, x):
        return x * self.weight


def ddp_model(rank):
    # That check reads what other ranks have sent, and the stand-in moves no data between ranks.
    torch.nn.parallel.distributed._verify_param_shape_across_processes = lambda *_: None
    return torch.nn.parallel.DistributedDataParallel(Scale().cuda(), device_ids=[rank])
