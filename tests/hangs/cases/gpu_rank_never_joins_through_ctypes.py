# Rank 2 never joins a communicator that no process group owns. The others' half-made ones are no group yet.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 3
# says: for rank 2
# never: collective #
# torch: 2.5
# gpu: stand-in
import time

import gpu_job
import hang

nccl = gpu_job.Communicator()


def main(rank):
    if rank == 2:
        hang.culprit(rank)
        time.sleep(3600)
    hang.waiter(rank)
    nccl.join(rank, 3)


gpu_job.launch(main, 3, backend=None)
