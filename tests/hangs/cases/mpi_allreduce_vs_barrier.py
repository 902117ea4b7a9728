# mpirun + mpi4py: rank 0 skips an allreduce and goes on to the barrier.
# expect: mismatch
# certainty: inferred
# advice: Make it on every rank, or
# marks: 2
# needs: mpi4py
# matrix: only
import os
import sys
import time
import hang
HEALTHY = "HEALTHY" in os.environ
if "OMPI_COMM_WORLD_RANK" not in os.environ:
    os.execvp("mpirun", ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", sys.executable, __file__])
from mpi4py import MPI
comm = MPI.COMM_WORLD
for step in range(60):
    time.sleep(0.1)
    if step == 3 and not HEALTHY:
        if comm.rank == 0:
            hang.culprit()
            comm.Barrier()
        hang.suspect()
    comm.allreduce(1.0)
