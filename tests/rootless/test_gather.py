"""Which nodes of a Slurm job gather asks, and how. Scripts stand for Slurm's commands and for ssh."""

import pytest
from support import torchbpf

REFUSAL = "echo 'Access denied by pam_slurm_adopt: you have no active jobs on this node' >&2; exit 255"


@pytest.fixture
def gather(tmp_path):
    def run(*options, **scripts):
        for name, script in (scripts | {"ssh": REFUSAL}).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        result = torchbpf("gather", "--slurm-job", 7, "-o", tmp_path / "out", *options, env={"PATH": str(tmp_path)})
        return sorted(path.stem for path in (tmp_path / "out").iterdir()), result.stderr

    return run


def test_a_completing_job_has_the_nodes_that_sacct_knows(gather):
    asked, said = gather(squeue="echo '7|7|COMPLETING|gpu3'", sacct="echo '7|7|RUNNING|gpu[1-4]'")
    assert asked == ["gpu1", "gpu2", "gpu3", "gpu4"]
    assert "collecting incidents from 4 hosts" in said and "left out" not in said


def test_without_accounting_it_says_that_nodes_may_be_missing(gather):
    asked, said = gather(squeue="echo '7|7|COMPLETING|gpu3'", sacct="exit 1")
    assert asked == ["gpu3"]
    assert "may have left out some of its nodes" in said and "--hosts" in said


def test_where_ssh_refuses_it_offers_a_new_job(gather):
    assert "--shell 'srun " in gather(squeue="echo '7|7|TIMEOUT|gpu[1-2]'")[1]


def test_it_offers_none_to_a_user_who_has_chosen_a_shell(gather):
    asked, said = gather("--shell", "ssh", squeue="echo '7|7|TIMEOUT|gpu[1-2]'")
    assert asked == ["gpu1", "gpu2"] and "srun" not in said
