"""The ways to submit a job, on the installed Slurm and on the one in Debian unstable."""

import json
import re

import installs
import pytest
import snapshot_files
from cluster import USER, Cluster, check, report_of
from support import eventually

NEWEST = ("slurm", "slurmd", "slurmctld", "slurm-client", "slurm-wlm-basic-plugins")
both_releases = pytest.mark.parametrize("cluster", ["installed", "newest"], indirect=True)


@pytest.fixture
def cluster(request, public_folder, cgroups, start):
    cluster = Cluster(start, public_folder)
    if request.param == "newest":
        cluster.use_slurm_from(installs.from_debian_unstable(*NEWEST))
    cluster.start_slurm()
    year = int(re.search(r"\d+", cluster.as_user("sinfo", "--version").stdout)[0])
    assert year >= 26 or request.param == "installed"
    for name in cluster.nodes:
        cluster.allow_sudo(name)
    return cluster


def submit(cluster, options, *lines):
    """Each task of `srun ./rank` is a rank of a job in which one calls another collective."""
    rank = cluster.folder / "rank"
    rank.write_text(
        f'#!/bin/sh\nexport RANK=$SLURM_PROCID WORLD_SIZE=4\nexec "$@" {cluster.python} many_hosts.py mismatch\n'
    )
    rank.chmod(0o755)
    (cluster.folder / "batch").write_text("\n".join(["#!/bin/sh", *lines, ""]))
    result = cluster.as_user("sbatch", "--parsable", *options.split(), "batch")
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def verdict(cluster, *options):
    def settled():
        report = cluster.gather(*options)
        assert not [gap for gap in report["gaps"] if gap["code"] == "snapshot_missing"]
        return report if [finding["kind"] for finding in report["findings"]] == ["mismatch"] else None

    return eventually(settled)


@both_releases
def test_a_job_with_a_count_of_gpus_from_outside_and_inside_its_allocation(cluster):
    gather = f"{cluster.torchbpf} gather --slurm-job $SLURM_JOB_ID --threshold 2s --format json"
    job = submit(
        cluster,
        "-N3 -n4 --gpus=6 --cpus-per-gpu=1",
        "srun ./rank &",
        "until [ -e go ]; do sleep 0.1; done",
        "export SLURM_LABELIO=1 SQUEUE_FORMAT2=Name",
        "env > variables",
        f"{gather} > batch.json 2> batch.log",
        "unset SLURM_LABELIO SLURM_GPUS SLURM_CPUS_PER_GPU",
        f"srun --overlap --gres=none -N1 -n1 {gather} > step.json 2> step.log",
        "touch done; wait",
    )
    marks = cluster.marks()
    check(verdict(cluster, "--slurm-job", job), "mismatch", marks)

    (cluster.folder / "go").touch()
    eventually((cluster.folder / "done").exists)
    assert {"SLURM_GPUS=6", "SLURM_CPUS_PER_GPU=1"} <= set((cluster.folder / "variables").read_text().splitlines())
    for name in ("batch", "step"):
        assert "3 of 3 hosts answered" in (cluster.folder / f"{name}.log").read_text()
        check(json.loads((cluster.folder / f"{name}.json").read_text()) | {"status": 1}, "mismatch", marks)
    assert cluster.as_user("squeue", "-h", "-o", "%T").stdout == "RUNNING\n"


@both_releases
def test_a_heterogeneous_job_by_any_of_its_names(cluster):
    job = submit(cluster, "-n2 -w node1 --gpus=2 : -N2 -n2 -w node[2-3]", "srun --het-group=0,1 ./rank")
    marks = cluster.marks()
    assert cluster.as_user("squeue", "-h", "-o", "%i").stdout.split().count(f"{job}+1") == 1
    for name in (job, f"{job}+1", int(job) + 1):
        report = verdict(cluster, "--slurm-job", name, "-o", "kept")
        check(report, "mismatch", marks)
        assert report["hosts"] == ["node1", "node2", "node3"]
    kept = [snapshot_files.load(path.read_text()) for path in (cluster.folder / "kept").rglob("*") if path.is_file()]
    assert {process.get("slurm_job") for one in kept for process in one["looks"][-1]["processes"]} - {None} == {job}
    assert cluster.gather("--slurm-job", job, "--hosts", "node[1,3]")["hosts"] == ["node1", "node3"]


@pytest.mark.parametrize("cluster", ["installed"], indirect=True)
def test_a_heterogeneous_job_whose_ranks_have_left_their_steps(cluster):
    """Then only their environment names a job, and that is the first part."""
    (cluster.folder / "detach").write_text('setsid -f "$@"; exec sleep 600')
    job = submit(cluster, "-n2 -w node1 : -N2 -n2 -w node[2-3]", "srun --het-group=0,1 ./rank sh detach")
    marks = cluster.marks()
    check(verdict(cluster, "--slurm-job", job), "mismatch", marks)


@both_releases
def test_ranks_that_have_lost_their_environment_are_known_by_their_slurmstepd(cluster):
    """setproctitle wipes what /proc shows of it."""
    job = submit(cluster, "-N3 -n4", "srun ./rank env -u SLURM_JOB_ID")
    marks = cluster.marks()
    check(verdict(cluster, "--slurm-job", job), "mismatch", marks)
    cluster.daemon("node1", "--threshold", "2s")
    eventually(lambda: cluster.nodes["node1"].metrics("collectives_total", slurm_job=job))


@pytest.mark.parametrize("cluster", ["newest"], indirect=True)
def test_a_cgroup_that_is_named_by_a_sluid(cluster, cgroups):
    """Neither their environment nor their parents tell these ranks' job.

    Slurm's cgroup plugin refuses a machine that also has version 1 mounted, so the test lays them out as it would.
    """
    (cluster.folder / "detach").write_text(
        'echo $SLURM_JOB_SLUID > sluid; setsid -f env -u SLURM_JOB_ID "$@"; sleep 600'
    )
    job = submit(cluster, "-N3 -n4", "srun ./rank sh detach")
    marks = cluster.marks()
    lost = cluster.as_user(cluster.torchbpf, "gather", "--slurm-job", job)
    assert lost.returncode == 2 and f"no process of Slurm job {job}" in lost.stderr

    sluid = (cluster.folder / "sluid").read_text().strip()
    assert re.fullmatch("s[0-9A-Z]{13}", sluid)
    step = f"system.slice/slurmstepd.scope/{sluid}/step_0"
    own, tasks = cgroups(f"{step}/slurm"), cgroups(f"{step}/user/task_0")
    for name, node in cluster.nodes.items():
        ranks = " ".join(str(mark["pid"]) for mark in marks if mark["host"] == name)
        node.shell(f"""
            pgrep -f '^slurmstepd: .{job}[.]0' > {own}/cgroup.procs
            for pid in {ranks}; do echo $pid > {tasks}/cgroup.procs; done
            mount -t cgroup2 none /sys/fs/cgroup
        """)
    check(verdict(cluster, "--slurm-job", job), "mismatch", marks)

    cluster.daemon("node1", "--threshold", "2s").log.until("stands still")
    listed = report_of(cluster.nodes["node1"].run(cluster.torchbpf, "incidents", "--format=json", user=USER))
    assert {incident["slurm_job"] for incident in listed["incidents"]} == {job}
