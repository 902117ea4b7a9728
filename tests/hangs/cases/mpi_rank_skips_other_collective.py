# One of three ranks never comes to a collective that only MPI has.
# expect: stall
# certainty: inferred
# advice: in a long sleep
# says: MPI_(Scan|Win_fence|File_write_all)
# marks: 3
# variants: scan fence file
# needs: mpi4py
# matrix: only
import array
import os
import sys
import time

import hang

if sys.argv[2:] != ["rank"]:
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ.update(PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe")
    os.execvp("mpiexec", ["mpiexec", "-n", "3", sys.executable, __file__, sys.argv[1], "rank"])

from mpi4py import MPI

world, sizes = MPI.COMM_WORLD, array.array("d", [1])
window = MPI.Win.Allocate(8, comm=world)
shards = MPI.File.Open(world, "shards", MPI.MODE_CREATE | MPI.MODE_WRONLY)
if world.rank == 0:
    hang.culprit(0)
    time.sleep(3600)
hang.waiter(world.rank)
if sys.argv[1] == "scan":
    world.Scan(MPI.IN_PLACE, sizes)
elif sys.argv[1] == "fence":
    window.Fence()
else:
    shards.Write_all(sizes)
