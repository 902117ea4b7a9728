# Both ranks issue both collectives, so their counts are equal, but each GPU begins with a different one.
# expect: deadlock
# certainty: inferred
# advice: Ranks that share groups must use them
# marks: 2
# says: same order
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    groups = [dist.new_group([0, 1], gpu_job.HOUR) for _ in range(2)]
    norm = torch.ones(1, device="cuda")
    for step in range(100):
        for group in reversed(groups) if rank == 1 and step == 4 else groups:
            dist.all_reduce(norm, group=group)
        if step == 4:
            hang.culprit(rank)
        norm.item()


gpu_job.launch(main, 2)
