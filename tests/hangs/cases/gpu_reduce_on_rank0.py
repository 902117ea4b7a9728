# Only rank 0 reduces a gradient for its log. The tensor is too large for NCCL to pair that with the all-reduce.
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
    gradient = torch.ones(1 << 22, device="cuda")
    for step in range(100):
        if rank == 0 and step == 4:
            dist.reduce(gradient, dst=0)
            hang.culprit(rank)
            gradient[0].item()
        dist.all_reduce(gradient)
        if step == 4:
            hang.waiter(rank)
        gradient[0].item()


gpu_job.launch(main, 3)
