# Every look finds each rank spinning in the same .item(), but never in the same step.
# expect: healthy
# marks: 2
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import torch


def main(rank):
    model = gpu_job.ddp_model(rank)
    for step in range(100_000):
        loss = model(torch.ones(64, device="cuda")).sum()
        torch.cuda._sleep(100_000_000 * (1 + rank))
        loss.backward()
        loss.item()
        if step == 2:
            hang.steady()


gpu_job.launch(main, 2)
