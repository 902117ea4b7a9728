"""The answer survives the job, and its owner can read it."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import runner
from hosts import LOADS_NCCL
from support import DEADLOCK, NOBODY, TORCHBPF, eventually

TWO_RANKS = """
    import datetime, os, sys, time, torch, torch.distributed as dist
    child = os.fork()
    rank = int(child == 0)
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), datetime.timedelta(seconds={}), 2, rank)
    dist.barrier()
    if rank == 0:
        print("ready", flush=True)
        input()
"""
GLOO = {"env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "stderr": subprocess.DEVNULL}


def latest(host):
    return json.loads(host.run(TORCHBPF, "incidents", "--last", "--format", "json").stdout)


def test_a_hang_is_saved_before_a_timeout_that_is_shorter_than_the_threshold(host):
    daemon = host.daemon()
    hang = """
        try:
            dist.all_reduce(torch.ones(1))
        finally:
            os.kill(child, 15)
    time.sleep(600)
    """
    job = host.python(TWO_RANKS.format(24) + hang, **GLOO)
    daemon.log.until("watching job")
    print(file=job.stdin)
    daemon.log.until("died first")
    report = latest(host)
    (finding,) = report["findings"]
    assert ([culprit["rank"] for culprit in finding["culprits"]], len(host.incidents())) == ([1], 1)
    assert report["job_ended"] and {exit["rank"]: exit["signal"] for exit in report["exits"]}[1] == signal.SIGTERM
    assert "DIED HUNG" in host.run(TORCHBPF, "incidents", job.inner).stdout


def test_a_job_that_dies_says_who_died_first_and_watch_points_there(host):
    job = host.python(TWO_RANKS.format(600) + "        dist.barrier()\n    time.sleep(600)\n", **GLOO)
    daemon = host.daemon()
    eventually(lambda: len(host.metrics("rank_active")) == 2)
    (second,) = runner.descendants(job.outer)
    os.kill(second, signal.SIGSEGV)
    eventually(lambda: "State:\tZ" in Path(f"/proc/{second}/status").read_text())
    print(file=job.stdin)
    assert "rank 1 died first: it was killed by SIGSEGV" in daemon.log.until("died first")
    report = latest(host)
    assert [exit["rank"] for exit in report["exits"]] == [1, 0]
    # The last inspection may have met rank 1 as it died.
    assert "input()" in {(thread["location"] or {}).get("source") for thread in report["progress"]["threads"]}
    job.wait()  # The daemon sees it begin to exit, and freeing its memory takes longer.
    refusal = host.run(TORCHBPF, "watch", "--pid", job.inner)
    assert refusal.returncode == 2 and f"torchbpf incidents {job.inner}" in refusal.stderr


def test_a_rank_that_aborts_on_a_mismatch_leaves_the_last_error_of_its_log(host):
    with (host.folder / "errors").open("w") as errors:
        mismatch = "    dist.all_reduce(torch.ones(1000 if rank else 10))\n"
        job = host.python(TWO_RANKS.format(600) + mismatch, env=GLOO["env"], stderr=errors)
    daemon = host.daemon()
    eventually(lambda: len(host.metrics("rank_active")) == 2)
    print(file=job.stdin)
    daemon.log.until("died first")
    first = latest(host)["exits"][0]
    assert first["signal"] == signal.SIGABRT and "gloo::EnforceNotMet: [enforce fail" in first["last_error"]
    assert first["last_error"] in host.run(TORCHBPF, "incidents", "--last").stdout


SERVER = """
    import multiprocessing, signal, time
    worker = multiprocessing.Process(target=time.sleep, args=(600,))
    worker.start()
    signal.signal(signal.SIGTERM, lambda *_: worker.kill())
    print("ready", flush=True)
    worker.join()
"""


def test_a_server_that_exits_with_0_leaves_an_incident_only_if_someone_else_killed_its_worker(host):
    stopped, bereft = (host.python(LOADS_NCCL + SERVER) for _ in range(2))
    daemon = host.daemon()
    eventually(lambda: host.metrics("threads") == [4])
    os.kill(stopped.outer, signal.SIGTERM)
    daemon.log.until(f"job {stopped.inner} has ended")
    os.kill(runner.descendants(bereft.outer)[0], signal.SIGKILL)
    assert f"in job {bereft.inner} " in daemon.log.until("died first: it was killed by SIGKILL")
    assert [(exit["signal"], exit["status"]) for exit in latest(host)["exits"]] == [(signal.SIGKILL, None), (None, 0)]
    os.kill(daemon.outer, signal.SIGTERM)
    assert (daemon.wait(), stopped.wait(), len(host.incidents())) == (0, 0, 1)


@pytest.fixture
def memory_group():
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    old = "memory" in own
    group = Path(f"/sys/fs/cgroup/memory{own['memory']}" if old else "/sys/fs/cgroup", f"torchbpf-{os.getpid()}")
    group.mkdir()
    (group / ("memory.limit_in_bytes" if old else "memory.max")).write_text("64M")
    (group / ("memory.swappiness" if old else "memory.swap.max")).write_text("0")
    yield group
    group.rmdir()


def test_a_kill_for_want_of_memory_is_told_from_any_other(memory_group, host):
    job = host.python(LOADS_NCCL + "\n    print('ready', flush=True); input(); ballast = b'x' * (1 << 28)")
    daemon = host.daemon()
    daemon.log.until("watching job")
    (memory_group / "cgroup.procs").write_text(str(job.outer))
    print(file=job.stdin)
    assert "was killed by SIGKILL, out of memory" in daemon.log.until("died first")


def test_a_job_that_stands_still_gets_an_incident_and_a_metric_but_no_hook(host):
    daemon = host.daemon("--threshold", "1s", "--on-finding", "touch called")
    job = host.python(LOADS_NCCL + "\n    print('ready', flush=True)\n    while True: __import__('time').sleep(0.1)")
    daemon.log.until(f"job {job.inner} of root has stood still")
    assert eventually(lambda: host.metrics("still_seconds")[0]) >= 1
    assert (latest(host)["progress"]["state"], (host.folder / "called").exists()) == ("still", False)


def test_an_owner_lists_and_reads_their_own_incidents_and_no_one_elses(host):
    program, library = shutil.copy(TORCHBPF, host.folder), host.folder / "libnccl.so.2"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input="int f() { return 0; }", text=True, check=True)
    script = host.start.script(f"\n    import ctypes; ctypes.CDLL('{library}')" + DEADLOCK)
    assert "Incidents are saved by the daemon" in host.run(program, "incidents", "--state-dir", "none").stderr
    daemon = host.daemon()
    assert host.run(program, "incidents", user=NOBODY).stdout == "No incidents.\n"
    jobs = []
    for user in (NOBODY, NOBODY - 1):
        jobs.append(host.command("/usr/bin/python3", script, user=user))
        daemon.log.until(f"deadlock in job {jobs[-1].inner}")
    mine, theirs = jobs
    os.kill(mine.outer, signal.SIGTERM)
    daemon.log.until("died first")
    (listed,) = json.loads(host.run(program, "incidents", "--format", "json", user=NOBODY).stdout)["incidents"]
    assert (listed["job"], listed["user"], listed["kind"]) == (str(mine.inner), "nobody", "deadlock")
    assert re.search(r"\n\d{4}-\d\d-\d\d .*it died hung", host.run(program, "incidents", user=NOBODY).stdout)
    shown = host.run(program, "incidents", mine.inner, user=NOBODY)
    assert shown.returncode == 1 and "with theirs: pass" in shown.stdout
    for which in (theirs.inner, host.incidents()[1].name):
        refused = host.run(program, "incidents", which, user=NOBODY)
        assert (refused.returncode, refused.stdout) == (2, "") and "no incident" in refused.stderr
