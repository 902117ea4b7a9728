# Rank 2 gives up its group and lives on. An abort always returns, and a destroy does for a rank alone on its host.
# expect: stall
# certainty: inferred
# advice: It has destroyed or aborted its group
# advice in destroys: It has destroyed or aborted its group | NCCL has the error ncclRemoteError
# marks: 3
# says: for rank 2, which has left the group
# never: not running|ended
# torch: 2.11
# gpu: stand-in
# variants: aborts destroys
import os
import time

import gpu_job
import hang
import torch
import torch.distributed as dist

# Or a peer that notices the closed connection would end the job.
os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"


def main(rank):
    x = torch.ones(64, device="cuda")
    for leaves in gpu_job.steps(rank, late_rank=2):
        if leaves:
            aborts = gpu_job.variant == "aborts"
            dist.distributed_c10d._abort_process_group() if aborts else dist.destroy_process_group()
            hang.culprit(rank)
            time.sleep(3600)
        dist.all_reduce(x)
        torch.cuda.synchronize()


gpu_job.launch(main, 3, before_joining=gpu_job.hosts_of(3 if gpu_job.variant == "aborts" else 2))
