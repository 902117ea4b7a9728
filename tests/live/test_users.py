"""One job is one job, and it belongs to its user."""

import json
import shutil
import subprocess
import sys

import pytest
from hosts import LOADS_NCCL
from support import DEADLOCK, NOBODY, TORCHBPF, eventually

OTHER = NOBODY - 1
WORKS = """
    import os, time
    os.write(1, b"ready\\n")
    for step in range(10**9): time.sleep(0.05)
"""
JOINS = """
    import os, sys, torch.distributed as dist
    os.write(1, b"ready\\n")
    dist.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=int(sys.argv[3]))
"""


@pytest.fixture
def as_job(host):
    """Starts a script that the daemon takes for a job."""
    library = host.folder / "libnccl.so.2"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input="int f() { return 0; }", text=True, check=True)

    def start(source, user):
        job = host.command("env", f"LD_PRELOAD={library}", "/usr/bin/python3", host.start.script(source), user=user)
        job.out.until("ready")
        return job

    return start


def jobs_of(host):
    return sorted(job["pids"] for job in json.loads(host.run(TORCHBPF, "ps", "--format=json").stdout)["jobs"])


def test_a_hang_on_another_users_lock_is_the_waiters_and_shows_only_the_holders_pid(host, as_job):
    program = shutil.copy(TORCHBPF, host.folder)
    (host.folder / "cache.lock").touch()
    locks = "\n    import fcntl; fcntl.flock(file := open('cache.lock'), fcntl.LOCK_EX)"
    daemon = host.daemon("--threshold", "2s", "--on-finding", "cat > hook; mv hook hook-$TORCHBPF_USER")
    holder = as_job(locks + WORKS, OTHER)
    daemon.log.until(f"watching job {holder.inner}")
    waiter = as_job("\n    print('ready', flush=True)" + locks, NOBODY)
    assert f"stall in job {waiter.inner} of nobody" in daemon.log.until("stall in")
    assert host.run(program, "incidents", user=OTHER).stdout == "No incidents.\n"
    assert f"pid {holder.inner}" in host.run(program, "incidents", "--last", user=NOBODY).stdout
    eventually((host.folder / "hook-nobody").exists)
    for path in (*host.incidents(), host.folder / "hook-nobody"):
        assert "job2.py" in path.read_text() and "job1.py" not in path.read_text()
    assert sum(host.metrics("findings", job_id=holder.inner)) == 0


def test_the_children_of_a_watched_launcher_are_jobs_of_their_own_users(host, as_job):
    daemon = host.daemon()
    as_job(f"\n    import os, time\n    if os.fork(): time.sleep(600)\n    os.setuid({NOBODY})" + DEADLOCK, None)
    assert " of nobody" in daemon.log.until("deadlock in job")


def test_a_job_from_the_same_shell_is_not_taken_for_a_missing_rank(host):
    bystander, joins = host.start.script(LOADS_NCCL + "\n    import torch" + WORKS), host.start.script(JOINS)
    both = f"{sys.executable} {bystander} & {sys.executable} {joins} tcp://127.0.0.1:29500 0 2 & wait"
    shell = host.command("sh", "-c", both)
    for _ in range(2):
        shell.out.until("ready")
    eventually(lambda: '"ranks":[0' in host.run(TORCHBPF, "ps", "--format=json").stdout)
    assert [len(pids) for pids in jobs_of(host)] == [1, 1]


def test_a_path_that_means_two_files_joins_no_ranks(host):
    script = host.start.script(JOINS)
    (host.folder / "own").mkdir()
    for rank in (0, 1):
        joins = f"mount -t tmpfs none own && exec {sys.executable} {script} file://{host.folder}/own/store {rank} 3"
        host.command("unshare", "--mount", "sh", "-c", joins).out.until("ready")
    listed = lambda: json.loads(host.run(TORCHBPF, "ps", "--format=json").stdout)["jobs"]  # noqa: E731
    eventually(lambda: sum(len(job["ranks"]) for job in listed()) == 2)
    assert sorted(job["ranks"] for job in listed()) == [[0], [1]]
