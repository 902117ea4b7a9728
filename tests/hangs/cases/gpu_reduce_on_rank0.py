# Only rank 0 reduces the loss for its log.
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# marks: 3
# says: rank 0 is at odds.*Only some ranks make that call.*reduce #\d+
# torch: 2.1
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    loss = torch.ones(1, device="cuda")
    for step in range(100):
        if rank == 0 and step == 4:
            dist.reduce(loss, dst=0)
            hang.culprit(rank)
            loss.item()
        dist.all_reduce(loss)
        if step == 4:
            hang.waiter(rank)
        loss.item()


gpu_job.launch(main, 3)
