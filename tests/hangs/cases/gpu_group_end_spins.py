# A callback at the end of backward() issues a collective, and on rank 1 never comes back from ncclGroupEnd.
# expect: stall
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

    def average():
        stuck = rank == 1 and step == 4
        with dist._coalescing_manager(device=model.weight.device):
            dist.all_reduce(model.weight.grad)
            if stuck:
                hang.culprit(rank, line=False)
                gpu_job.faults.standInSpinInNextGroupEnd()

    model.weight.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(average))
    for step in range(100):
        if step == 4:
            hang.waiter(rank)
        model(torch.ones(64, device="cuda")).sum().backward()
        model.weight.grad.sum().item()


gpu_job.launch(main, 2)
