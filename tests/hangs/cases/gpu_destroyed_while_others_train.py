# Rank 1 runs out of batches and destroys its group, which waits for ranks that wait for it (torchtitan#1342).
# expect: deadlock
# certainty: inferred
# advice: the same number of rounds | A rank is destroying its group
# marks: 3
# says: to destroy group 0
# torch: 2.11
# gpu: stand-in
# variants: whole stripped
# gpu in stripped: stripped
# never: not running
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    loss = torch.ones(1, device="cuda")
    hang.suspect(rank)
    for _ in range(4 if rank == 1 else 100):
        dist.all_reduce(loss)
        loss.item()
    dist.destroy_process_group()


gpu_job.launch(main, 3)
