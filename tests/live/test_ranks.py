"""Which processes make up a job, and what a report on ranks carries."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
import runner
import score
from support import CASES, PYTHON, TORCHBPF, eventually, once, torchbpf

pytestmark = pytest.mark.torch

# One rank of two, started by hand with its rank and its store. It runs BODY once it has joined.
RANK = """
    import os, sys, time, torch, torch.distributed as dist
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank = int(sys.argv[1])
    dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
    print("ready", flush=True)
    BODY
"""
DIFFERENT_CALLS = "dist.all_reduce(torch.ones(3)) if rank else dist.barrier()"


def start_job(start, body, store, prefixes=((), ())):
    script = start.script(RANK.replace("BODY", body))
    ranks = [start.command(*prefix, PYTHON, script, rank, store) for rank, prefix in enumerate(prefixes)]
    for rank in ranks:
        rank.out.until("ready")
    return ranks


def finding_of(*arguments):
    (finding,) = eventually(lambda: once(*arguments)["findings"])
    return finding


def pids(finding):
    return {entry["pid"] for entry in finding["culprits"] + finding["waiters"]}


@pytest.mark.parametrize(
    "name",
    [
        "dist_reduce_on_rank0_only",
        "dist_extra_batch_vs_barrier",
        "dist_rank_never_joins",
        "dist_spawned_rank_never_joins",
        "dist_killed_rank_sockets_open",
    ],
)
def test_one_ranks_pid_is_enough(name):
    case = CASES / f"{name}.py"
    if not runner.applies(case, PYTHON):
        pytest.skip("the case needs a newer PyTorch than this environment of the matrix has")
    with runner.started(case, PYTHON) as job:
        job.release()
        marks = job.marks()
        time.sleep(3)
        waiter = next(mark for mark in marks if mark["role"] == "waiter")
        score.check_hang(once(waiter["pid"], "--threshold", "2s"), runner.header(case)["expect"].split(), marks)


def test_two_jobs_on_one_host_are_not_mixed(start):
    first, second = (start_job(start, DIFFERENT_CALLS, f"file://{start.folder}/{name}") for name in "ab")
    expected = [{rank.pid for rank in job} for job in (first, second)]
    assert pids(finding_of(first[0].pid)) == expected[0]
    both = eventually(lambda: (f := once(first[0].pid, "--pid", second[1].pid)["findings"])[1:] and f)
    assert sorted(map(pids, both), key=min) == sorted(expected, key=min)


def test_history_shows_where_the_ranks_diverged(start):
    body = f"input(); dist.broadcast(torch.ones(2, 5, dtype=torch.int64), 0); {DIFFERENT_CALLS}"
    ranks = start_job(start, body, f"file://{start.folder}/store")
    tracer = start.watch(ranks[0].pid, "--pid", ranks[1].pid)
    for rank in ranks:
        print(file=rank.stdin)
    (finding,) = tracer.report()["findings"]
    calls = [[(op["name"], op["count"], op["dtype"]) for op in rank["operations"]] for rank in finding["collectives"]]
    broadcast = ("broadcast", 10, "int64")
    assert calls == [[broadcast, ("barrier", None, None)], [broadcast, ("all_reduce", 3, "float32")]]
    assert 1500 < finding["timeout_in_seconds"] <= 1800


@pytest.mark.parametrize(
    ("name", "kind"), [("dist_stopped_rank", "stall"), ("dist_metrics_in_other_order", "mismatch")]
)
def test_an_unknown_build_falls_back_on_stacks(name, kind):
    with runner.started(CASES / f"{name}.py", PYTHON) as job:
        job.release()
        marks = job.marks()
        time.sleep(3)
        arguments = ["watch", "--once", "--pid", job.process.pid, "--threshold", "2s", "--format", "json"]
        report = json.loads(torchbpf(*arguments, env=os.environ | {"TORCHBPF_STACKS_ONLY": "1"}).stdout)
    score.check_hang(report, [kind], marks)
    assert report["findings"][0]["certainty"] == "inferred"
    assert "unknown_gloo_layout" in {gap["code"] for gap in report["gaps"]}


def test_a_rank_that_cannot_be_seen_is_neither_dead_nor_fine(start):
    """The tracer shares a PID namespace with rank 0 only."""
    container = ("unshare", "--pid", "--fork", "--mount-proc")
    ranks = start_job(
        start, "time.sleep(600) if rank else dist.barrier()", f"file://{start.folder}/store", (container, ())
    )
    time.sleep(1)
    enter = ["nsenter", "--target", str(runner.descendants(ranks[0].pid)[0]), "--pid", "--mount"]
    watch = [TORCHBPF, "watch", "--once", "--pid", "1", "--threshold", "500ms", "--format", "json"]
    result = subprocess.run([*enter, *watch], capture_output=True, check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["findings"]) == (3, [])
    assert [gap["code"] for gap in report["gaps"] if gap["could_hide_finding"]] == ["rank_unseen"]
    assert "rank 1, not seen here" in {entry["wait"]["released_by"] for entry in report["blocked"]}


def test_a_broken_link_blames_no_rank(start):
    network = start.command("unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && exec sleep 600")
    network.out.until("ready")
    inside = ("nsenter", "--target", network.pid, "--net")
    body = "[dist.all_reduce(torch.ones(1000)) for _ in iter(int, 1)]"
    ranks = start_job(start, body, f"file://{start.folder}/store", (inside, inside))
    start.command(*inside, "ip", "link", "set", "lo", "down").wait()
    finding = finding_of(ranks[0].pid, "--pid", ranks[1].pid, "--threshold", "1s")
    assert (finding["kind"], finding["cause"], finding["culprits"]) == ("stall", "network", [])
    assert sorted(waiter["rank"] for waiter in finding["waiters"]) == [0, 1]


@pytest.mark.parametrize("store", ["FileStore('store', 1)", "TCPStore('127.0.0.1', 0, 1, True)"])
def test_a_key_that_is_never_set(start, store):
    job = start.python(f"import torch.distributed as d; s = d.{store}; print('ready', flush=True); s.get('plan')")
    assert finding_of(job.pid, "--threshold", "500ms")["culprits"][0]["wait"]["kind"] == "store"


def test_another_job_of_the_same_shell_is_not_taken_for_a_late_rank(start):
    job = start.python(
        """
        import os, time, torch.distributed as dist, torch.multiprocessing as mp
        def join(rank, store):
            dist.init_process_group("gloo", f"file://{os.path.dirname(__file__)}/{store}", rank=rank, world_size=2)
            if rank == 0:
                print("ready", flush=True)
            time.sleep(3600)
        if os.fork() == 0:
            join(0, "incomplete")
        if os.fork() == 0:
            mp.start_processes(join, ("complete",), 2, start_method="fork")
        os.wait()
        """,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        preexec_fn=runner.isolate_network,
    )
    waiter, other_job = map(int, Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split())
    findings = eventually(lambda: once(job.pid, "--threshold", "1s")["findings"])
    named = {entry["pid"] for finding in findings for entry in finding["culprits"] + finding["waiters"]}
    assert waiter in named and other_job not in named
