"""What the cases that run real PyTorch on the GPU stand-in share."""

import ctypes
import os
import sys
import tempfile
from datetime import timedelta
from multiprocessing.sharedctypes import RawValue

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

HOUR = timedelta(hours=1)
faults = ctypes.CDLL(None)
variant = "".join(sys.argv[1:])


def _rank(rank, main, size, folder, backend, eager, before_joining):
    torch.cuda.set_device(rank)
    before_joining(rank)
    options = {"device_id": torch.device("cuda", rank)} if eager else {}
    if backend:
        dist.init_process_group(backend, f"file://{folder}/store", HOUR, size, rank, **options)
    faults.standInAwaitProbes()
    main(rank)


def launch(main, size, backend="nccl", eager=False, before_joining=lambda rank: None):
    os.register_at_fork(after_in_child=faults.standInDropInheritedProbes)
    arguments = (main, size, tempfile.mkdtemp(), backend, eager, before_joining)
    mp.start_processes(_rank, args=arguments, nprocs=size, start_method="fork")


def hosts_of(size):
    """For `before_joining`: NCCL takes that many ranks to share a host, and joins the hosts by sockets."""
    return lambda rank: os.environ.update(NCCL_HOSTID=f"host{rank // size}")


def steps(rank, late_rank):
    """Yields whether this rank is to stop now. The variant `healthy` never stops."""
    for step in range(1_000_000):
        if step == 3 and variant == "healthy":
            hang.steady()
        elif step == 3 and rank != late_rank:
            hang.waiter(rank)
        yield step == 3 and rank == late_rank and variant != "healthy"


def flight_record(form="", backend="nccl"):
    """As a pickle, or with `_json` as JSON."""
    c10d = torch._C._distributed_c10d
    if backend == "nccl" and torch.__version__ >= "2.16":
        return getattr(c10d, f"_dump_fr_trace{form}")(backend="nccl2")
    return getattr(c10d, ("_dump_nccl_trace" if backend == "nccl" else "_dump_fr_trace") + form)()


def compute(seconds):
    torch.cuda._sleep(int(seconds * 2e9))


class Scale(torch.nn.Module):
    """The stand-in has no cuBLAS."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(64))

    def forward(self, x):
        return x * self.weight


def ddp_model(rank):
    return torch.nn.parallel.DistributedDataParallel(Scale().cuda(), device_ids=[rank])


class Communicator:
    """NCCL through ctypes, as vLLM calls it. It is made before the ranks are forked."""

    class Id(ctypes.Structure):
        _fields_ = [("internal", ctypes.c_byte * 128)]

    def __init__(self):
        self.id, self.handle, self.made = RawValue(self.Id), ctypes.c_void_p(), mp.get_context("fork").Event()

    def join(self, rank, size):
        """Making the id starts a thread, which a later fork could catch with one of NCCL's locks held."""
        if rank == 0:
            faults.ncclGetUniqueId(ctypes.byref(self.id))
            self.made.set()
        self.made.wait()
        faults.ncclCommInitRank(ctypes.byref(self.handle), size, self.id, rank)

    def all_reduce(self, x):
        data, stream = ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        float32, total = 7, 0
        faults.ncclAllReduce(data, data, ctypes.c_size_t(x.numel()), float32, total, self.handle, stream)
