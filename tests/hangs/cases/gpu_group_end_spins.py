# A callback at the end of backward() issues a collective, and on rank 1 never comes back from ncclGroupEnd.
# expect: stall
# certainty: proven
# certainty in live: proven inferred
# why: PyTorch's watchdog comes to wait behind the call at a time of its own, and is then part of the evidence
# advice: It has not come back from NCCL
# marks: 3
# says: ncclGroupEnd to return
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    model = gpu_job.Scale().cuda()
    step = 0

    def collect():
        if rank == 1 and step == 4:
            gpu_job.faults.standInHoldNcclLaunches()
            hang.culprit(rank, line=False)
        dist.gather(model.weight.grad, [torch.empty(64, device="cuda") for _ in range(2)] if rank == 0 else None)

    model.weight.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(collect))
    for step in range(100):
        if step == 4:
            hang.waiter(rank)
        model(torch.ones(64, device="cuda")).sum().backward()
        model.weight.grad.sum().item()


gpu_job.launch(main, 2)
