# Only the root sets up the simulation, and it raises. Its exit waits in MPI_Finalize, and the others at a barrier.
# After https://github.com/mphowardlab/relentless/issues/221
# expect: stall
# certainty: inferred
# advice: This rank has left the program
# marks: 3
# says: MPI_Finalize
# needs: mpi4py
import os
import sys

import hang

if sys.argv[1:] != ["rank"]:
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ.update(PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe")
    os.execvp("mpiexec", ["mpiexec", "-n", "3", sys.executable, __file__, "rank"])

from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
if rank == 0:
    hang.culprit(rank, line=False)
    raise RuntimeError("the particles do not fit")
hang.waiter(rank)
MPI.COMM_WORLD.Barrier()
