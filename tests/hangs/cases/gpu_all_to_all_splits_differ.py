# Tokens go to experts in uneven splits. Once, rank 1 expects far more from rank 0 than it is sent.
# expect: stall
# certainty: inferred
# advice: splits could not be compared
# marks: 2
# says: no rank is late.*splits that do not match
# torch: 2.5
# gpu: stand-in
# matrix: only
# variants: hung healthy
# expect in healthy: healthy
# cause: device
# never: calls agree|is stuck
import gpu_job
import torch
import torch.distributed as dist


def main(rank):
    sent, received = [rank + 1] * 2, [1, 2]
    for step, _ in enumerate(gpu_job.steps(rank, late_rank=None)):
        received[0] += (step == 3 and rank == 1 and gpu_job.variant == "hung") << 22
        tokens, routed = torch.ones(sum(sent), device="cuda"), torch.ones(sum(received), device="cuda")
        gpu_job.compute(0.1)
        dist.all_to_all_single(routed, tokens, received, sent)
        torch.cuda.synchronize()


gpu_job.launch(main, 2)
