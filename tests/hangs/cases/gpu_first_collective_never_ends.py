# No data ever passes between the GPUs of one host, as when ACS or the IOMMU blocks their path.
# expect: stall
# certainty: inferred
# advice: Try NCCL_P2P_DISABLE=1
# cause: device
# marks: 2
# says: ranks 0,1 did not finish
# torch: 2.5
# gpu: stand-in
import gpu_job
import hang
import torch
import torch.distributed as dist


def main(rank):
    x = torch.ones(4, device="cuda")
    gpu_job.faults.standInStopGpuAfter(0)
    dist.all_reduce(x)
    hang.waiter(rank)
    torch.cuda.synchronize()


gpu_job.launch(main, 2)
