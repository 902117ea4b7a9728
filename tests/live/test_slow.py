"""`torchbpf slow`, on every case of tests/hangs/slow and on what else a job can do while it is recorded."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import runner
import score
from report_schema import read_report
from support import DEADLOCK, IDLE, PYTHON, TORCHBPF, assert_refused, once, stop, torchbpf

COLLECTS = """
    import gc, time
    index = [[number] for number in range(200_000)]
    print("ready", flush=True)
    for step in range(10**9):
        time.sleep(0.02)
        gc.collect()
"""


def slow(pid, *arguments):
    result = torchbpf("slow", "--pid", pid, "--duration", "2s", "--format", "json", *arguments)
    assert result.stdout.count("\n") == 1, result.stderr
    return read_report(result.stdout) | {"status": result.returncode}


def each_run():
    for case in runner.cases(runner.HERE / "slow"):
        for variant, _ in runner.runs(case):
            if "matrix" not in runner.header(case) or sys.executable != PYTHON:
                yield pytest.param(case, variant, id="-".join(filter(None, (case.stem, variant))))


@pytest.mark.alone
@pytest.mark.torch
@pytest.mark.parametrize(("case", "variant"), list(each_run()))
def test_slow_case(case, variant):
    if not runner.applies(case, PYTHON):
        assert sys.executable != PYTHON, "the default environment must run every case: run tools/setup --live"
        pytest.skip("the case needs more than this environment of the matrix has")
    score.judge(case, PYTHON, TORCHBPF, "slow", variant)


@pytest.mark.alone
@pytest.mark.torch
def test_slow_without_bpf():
    score.judge_slow(runner.HERE / "slow/slow_logger_on_rank0.py", PYTHON, TORCHBPF, "", privileged=False)


@pytest.mark.alone
def test_slow_names_a_straggler_in_a_trainer_job(start):
    script = Path(__file__).with_name("frameworks") / "transformers_straggler.py"
    environment = ["HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", f"HF_HOME={start.folder}", "GLOO_SOCKET_IFNAME=lo"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", script]
    job = start.command("env", *environment, *launch, preexec_fn=runner.isolate_network)
    job.out.until("ready")
    (finding,) = slow(job.pid)["findings"]
    (culprit,) = finding["culprits"]
    assert (finding["cause"], culprit["location"]["source"]) == ("input", "time.sleep(0.03)")
    assert finding["summary"].startswith("rank 1,") and [waiter["rank"] for waiter in finding["waiters"]] == [0, 1]

    stacks = torchbpf("flamegraph", "--pid", job.pid, "--duration", "1s", "--python-only", "-o", "-").stdout
    times = {line.rsplit(" ", 1)[0]: int(line.rsplit(" ", 1)[1]) for line in stacks.splitlines()}
    in_workers = [stack for stack in times if stack.startswith("DataLoader worker")]
    useful = sum(time for stack, time in times.items() if "transformers_straggler.py" in stack)
    assert useful > 0.8 * sum(times.values()), "launchers and idle workers are left out"
    assert in_workers and not any("trainer.py" in stack for stack in in_workers), "inherited frames are cut"
    assert "c10d::" not in stacks


@pytest.mark.alone
@pytest.mark.python
def test_slow_saves_one_file_for_analyze_and_for_perfetto(start, tmp_path):
    job = start.python(COLLECTS)
    report = slow(job.pid, "-o", tmp_path / "slow.json.gz")
    (finding,) = report["findings"]
    assert (report["status"], finding["cause"]) == (1, "gc")
    assert finding["culprits"][0]["location"]["source"] == "gc.collect()"
    later = torchbpf("analyze", tmp_path / "slow.json.gz", "--format", "json")
    assert json.loads(later.stdout) | {"status": later.returncode} == report
    events = json.loads(gzip.decompress((tmp_path / "slow.json.gz").read_bytes()))["traceEvents"]
    collecting = sum(event["dur"] for event in events if event.get("cat") == "gc")
    assert collecting / 1e6 / report["duration_seconds"] == pytest.approx(report["ranks"][0]["shares"]["gc"], abs=0.01)
    assert "torchbpf slow" in " ".join(once(job.pid)["progress"]["advice"])


@pytest.fixture
def tenth_of_a_cpu():
    """A cgroup of whichever version has the CPU controller. Ask for it before `start`."""
    old = Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")
    group = (old.parent if old.exists() else Path("/sys/fs/cgroup")) / f"torchbpf-{os.getpid()}"
    group.mkdir()
    (group / (old.name if old.exists() else "cpu.max")).write_text("10000")
    yield group
    group.rmdir()


def test_slow_names_the_limit_of_a_cgroup(tenth_of_a_cpu, start):
    job = start.python("""
        print("ready", flush=True)
        for step in range(10**9):
            sum(range(100_000))
    """)
    (tenth_of_a_cpu / "cgroup.procs").write_text(str(job.pid))
    (finding,) = slow(job.pid)["findings"]
    assert finding["cause"] == "cpu" and finding["lost_share"] > 0.8
    assert f"the limit of 0.1 CPUs on cgroup /{tenth_of_a_cpu.name}" in finding["culprits"][0]["state"]


def test_slow_reports_a_hang_as_a_hang(start):
    report = slow(start.python(DEADLOCK).pid)
    assert (report["status"], [finding["kind"] for finding in report["findings"]]) == (1, ["deadlock"])


DEADLOCKS_BESIDE_COLLECTING = """
    import gc, sys, threading, time
    index = [[number] for number in range(200_000)]
    first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
    def take(mine, theirs):
        sys.stdin.read()
        with mine:
            both.wait()
            with theirs: pass
    for locks in (first, second), (second, first):
        threading.Thread(target=take, args=locks).start()
    print("ready", flush=True)
    for step in range(10**9):
        time.sleep(0.02)
        gc.collect()
"""


@pytest.mark.alone
def test_slow_reports_a_deadlock_that_begins_beside_a_slow_job_while_it_records(start, tmp_path):
    job = start.python(DEADLOCKS_BESIDE_COLLECTING)
    command = [TORCHBPF, "slow", "--pid", job.pid, "--duration", "3s", "--format", "json", "-o", tmp_path / "slow.json"]
    tracer = start.command(*command, stderr=subprocess.PIPE)
    assert "recording for" in tracer.stderr.readline()
    job.stdin.close()
    deadlock, *losses = read_report(tracer.out.next())["findings"]
    assert (tracer.wait(), deadlock["kind"], deadlock["in_background"]) == (1, "deadlock", True)
    assert "gc" in [loss["cause"] for loss in losses]
    text = torchbpf("analyze", tmp_path / "slow.json").stdout
    assert text.startswith("DEADLOCK") and "\nSLOW" in text


def test_slow_does_not_call_a_job_that_takes_no_steps_healthy(start):
    report = slow(start.python(IDLE).pid)
    assert (report["status"], report["findings"], [gap["code"] for gap in report["gaps"]]) == (3, [], ["too_few_steps"])


def test_slow_judges_what_there_is_when_it_is_stopped(start):
    job = start.python(COLLECTS)
    command = [TORCHBPF, "slow", "--pid", job.pid, "--duration", "1h", "--format", "json"]
    tracer = start.command(*command, stderr=subprocess.PIPE)
    assert "recording for" in tracer.stderr.readline()
    assert stop(tracer)[0] != 2
    assert [rank["pid"] for rank in json.loads(tracer.out.next())["ranks"]] == [job.pid]


def test_slow_refuses_what_it_cannot_do(start, tmp_path):
    assert_refused(torchbpf("slow", "--pid", start.python(IDLE).pid, "-o", tmp_path / "no/such.json"), "no/such.json")
    assert_refused(torchbpf("gather", "--hosts", "a", "--duration", "1s"), "--slow")


@pytest.mark.alone
def test_slow_stops_at_a_socket_to_a_server_outside_the_job(start):
    """Also if the server is watched, as when the search for a job's other ranks has brought it in."""
    server = start.python("""
        import socket, time
        listener = socket.socket(socket.AF_UNIX); listener.bind("server"); listener.listen()
        print("ready", flush=True)
        client = listener.accept()[0]
        while client.recv(1):
            time.sleep(0.3)
            client.send(b"y")
    """)
    client = start.python("""
        import socket, time
        server = socket.socket(socket.AF_UNIX); server.connect("server")
        print("ready", flush=True)
        for step in range(10**9):
            server.send(b"x"); server.recv(1)
            for _ in range(10): time.sleep(0.001)
    """)
    report = slow(client.pid, "--pid", server.pid)
    assert report["processes"] == 2
    assert [(finding["cause"], finding["culprits"][0]["pid"]) for finding in report["findings"]] == [("io", client.pid)]
