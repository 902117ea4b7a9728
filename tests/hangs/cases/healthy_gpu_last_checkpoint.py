# Rank 0 writes a last checkpoint, while the others wait for it in destroy_process_group().
# expect: healthy
# marks: 3
# torch: 2.6
# gpu: stand-in
import time

import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    loss = torch.ones(1, device="cuda")
    dist.all_reduce(loss)
    loss.item()
    hang.steady()
    while rank == 0:
        with open("checkpoint", "wb") as file:
            for _ in range(200):
                file.write(bytes(1 << 16))
                time.sleep(0.05)
    dist.destroy_process_group()


gpu_job.launch(main, 3)
