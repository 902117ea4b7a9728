# Two ranks do little but reduce, so nearly every look finds them in the same call, on the same line.
# expect: healthy
# marks: 2
# needs: mpi4py
import array
import os
import sys
import time

import hang

if sys.argv[1:] != ["rank"]:
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ.update(PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe")
    os.execvp("mpiexec", ["mpiexec", "-n", "2", sys.executable, __file__, "rank"])

from mpi4py import MPI

loss = array.array("d", [0])
hang.steady()
while True:
    if MPI.COMM_WORLD.rank == 0:
        time.sleep(0.1)
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, loss)
