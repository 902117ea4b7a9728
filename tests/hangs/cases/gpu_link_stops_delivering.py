# Nothing reaches rank 1 any more. The ranks talk over loopback, of which TCP's state is not read, so only the counters
# of NCCL's proxy threads tell, as on InfiniBand. With `reset`, the connections are closed and NCCL has an error, which
# no watchdog acts on.
# expect: stall
# certainty: inferred
# advice: The program is not at fault
# advice in reset: singles out no GPU and no link | NCCL has
# cause: network
# cause in reset: device
# marks: 3
# says: no data gets through (to or from|from rank 0 on \S+ to) rank 1
# says in reset: NCCL has (the error nccl(Remote|System)Error|given up a receive after an error) on rank
# torch: 2.5
# gpu: stand-in
# variants: silent reset
import gpu_job
import hang
import sockets
import torch

nccl = gpu_job.Communicator()


def main(rank):
    x = torch.ones(1 << 20, device="cuda")
    nccl.join(rank, 3)
    for cut in gpu_job.steps(rank, late_rank=1):
        if cut:
            hang.waiter(rank)
            sockets.drop_incoming() if gpu_job.variant == "silent" else sockets.close_all()
        nccl.all_reduce(x)
        torch.cuda.synchronize()


gpu_job.launch(main, 3, backend=None, before_joining=gpu_job.hosts_of(1))
