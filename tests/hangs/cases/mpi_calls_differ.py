# One of three ranks broadcasts where the others reduce.
# expect: mismatch
# certainty: inferred
# advice: Make it on every rank, or
# marks: 3
# needs: mpi4py
import array
import os
import sys

import hang

if sys.argv[1:] != ["rank"]:
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ.update(PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe")
    os.execvp("mpiexec", ["mpiexec", "-n", "3", sys.executable, __file__, "rank"])

from mpi4py import MPI

world, loss = MPI.COMM_WORLD, array.array("d", [1])
world.Barrier()
if world.rank == 2:
    hang.culprit(2)
    world.Bcast(loss, root=0)
hang.waiter(world.rank)
world.Allreduce(MPI.IN_PLACE, loss)
