"""Which processes count as ranks of MPI, and what is said of a call that torchbpf does not know."""

import os
from pathlib import Path

import pytest
from support import PYTHON, once

TASK = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
LOADS_MPI = """
    import mpi4py, socket
    mpi4py.rc.initialize = False
    from mpi4py import MPI
    print("ready", flush=True)
    socket.create_server(("127.0.0.1", 0)).accept()
"""
# Open MPI finds its peers through PMIx, so only Slurm's numbers are left for torchbpf, as under srun.
AS_UNDER_SRUN = """
    import os, time
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    for name in ("OMPI_COMM_WORLD_RANK", "PMI_RANK"):
        os.environ.pop(name, None)
    os.environ.update(SLURM_JOB_ID="7", SLURM_STEP_ID="0", SLURM_PROCID=str(world.rank), SLURM_NTASKS="2")
    world.Barrier()
    if world.rank == 1:
        time.sleep(600)
    print("ready", flush=True)
    world.Barrier()
"""
MAKES_A_WINDOW = """
    import time
    from mpi4py import MPI
    if MPI.COMM_WORLD.rank == 1:
        time.sleep(600)
    print("ready", flush=True)
    MPI.Win.Allocate(8, comm=MPI.COMM_WORLD)
"""


def two_ranks(start, source):
    env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "TMPDIR": str(start.folder)}
    env |= {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    env |= {"PATH": f"{Path(PYTHON).parent}:{os.environ['PATH']}"}
    apart = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    return start.python(source, prefix=(*apart, "mpiexec", "-n", "2"), env=os.environ | env)


@pytest.mark.parametrize("step", [{}, {"SLURM_STEP_ID": "0"}], ids=["batch script", "srun"])
def test_loading_the_library_makes_no_rank_under_slurm(start, step):
    report = once(start.python(LOADS_MPI, env=os.environ | TASK | step).pid, "--threshold", "1s")
    assert (report["status"], report["gaps"]) == (0, [])
    assert [thread["rank"] for thread in report["progress"]["threads"]] == [None]


def test_a_task_of_srun_that_is_in_no_call_is_still_the_late_rank(start):
    (finding,) = once(two_ranks(start, AS_UNDER_SRUN).pid, "--threshold", "1s")["findings"]
    assert [culprit["rank"] for culprit in finding["culprits"]] == [1]


def test_an_unknown_call_that_lasts_is_a_gap(start):
    report = once(two_ranks(start, MAKES_A_WINDOW).pid, "--threshold", "1s")
    assert report["status"] != 0
    assert any("stays in MPI_Win_allocate" in gap["message"] for gap in report["gaps"])
