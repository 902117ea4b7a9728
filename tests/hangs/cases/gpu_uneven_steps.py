# Rank 0 has fewer batches, finishes and exits. On rank 1, the autograd engine's device thread waits for a
# collective, and the main thread for that thread.
# expect: abandoned
# certainty: inferred
# advice: The collective is a symptom
# marks: 3
# says: all_reduce #\d+
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import os
import torch
import torch.distributed as dist


def main(rank):
    model = gpu_job.Scale().cuda()
    step = 0

    def log_gradient(gradient):
        dist.all_reduce(gradient)
        if step == 5:
            hang.waiter(rank)
        gradient.norm().item()

    model.weight.register_hook(log_gradient)
    for step in range(5 + rank):
        if step == 5:
            hang.waiter(rank)
        model(torch.ones(64, device="cuda")).sum().backward()
    hang.gone(rank)
    os._exit(0)


gpu_job.launch(main, 2)
