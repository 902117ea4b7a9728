# Registering a window of symmetric memory waits for all ranks, and rank 1 is late.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep | No record shows
# marks: 3
# says: for rank 1.*ncclCommWindowRegister
# torch: 2.11
# gpu: stand-in
# matrix: only
import ctypes
import time

import gpu_job
import hang
import torch

nccl = gpu_job.Communicator()


def main(rank):
    x, window = torch.ones(64, device="cuda"), ctypes.c_void_p()
    nccl.join(rank, 3)
    nccl.all_reduce(x)
    torch.cuda.synchronize()
    if rank == 1:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    gpu_job.faults.ncclCommWindowRegister(nccl.handle, ctypes.c_void_p(x.data_ptr()), 256, ctypes.byref(window), 0)


gpu_job.launch(main, 3, backend=None)
