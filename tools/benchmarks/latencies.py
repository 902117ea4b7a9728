"""How soon a verdict, an incident and a snapshot come."""

from __future__ import annotations

import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import runner
from bench_support import AS_JOB, BASELINE, PY_SPY, PYTHON, ROOT, TORCHBPF, Workload, baseline, daemon, row

RUNS, STALL_THRESHOLD_S = 5, 120
THREE_RANKS = ROOT / "tests/hangs/cases/dist_reduce_on_rank0_only.py"
# Works until it reads a line, and then runs its argument.
HANGS_ON_CUE = """
import fcntl, os, queue, select, sys, threading, time
lock, held = threading.Lock(), threading.Event()
def hold():
    with lock, open("taken.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        held.set()
        time.sleep(600)
def taken(file=open("taken.lock", "w")):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
threading.Thread(target=hold).start()
held.wait()
while not select.select([sys.stdin], [], [], 0.001)[0]:
    sum(range(20000))
"""
WAITS = {
    "a deadlock": "with (own := threading.Lock()), own: pass",
    "a lock": "lock.acquire()",
    "a lock that is retried": "while not lock.acquire(timeout=0.5): pass",
    "a polled lock file": "while os.path.exists('taken.lock'): time.sleep(1)",
    "a lock file that is polled without a sleep": "while os.path.exists('taken.lock'): pass",
    "a polled flock": "while taken(): time.sleep(0.05)",
    "a child's output": "os.popen('sleep 600').read()",
}


def cold_seconds(command: list[str], pid: int, expected: str) -> float:
    """The median time, each run after dropping from the page cache what the job has not mapped of its libraries."""
    libraries = {line.split()[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if ".so" in line}
    times = []
    for _ in range(RUNS):
        for library in libraries:
            with open(library, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.monotonic()
        output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        times.append(time.monotonic() - start)
        if expected not in output:
            sys.exit(f"{command[0]} did not say {expected!r}:\n{output}")
    return statistics.median(times)


def verdict_on_conda() -> None:
    prefix = ROOT / "build-matrix/conda-torch"
    if not prefix.exists():
        create = ["micromamba", "create", "-yq", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*create, "python=3.11", "pytorch-cpu", "numpy"], check=True)
    with runner.started(THREE_RANKS, str(prefix / "bin/python")) as job:
        job.release()
        pid = job.marks()[0]["pid"]
        time.sleep(3)
        root = ["--pid", str(job.process.pid)]
        peer = cold_seconds([PY_SPY, "dump", "--native", "--subprocesses", *root], pid, "backward")
        now, then = (cold_seconds([one, "watch", "--once", *root], pid, "rank 0") for one in (TORCHBPF, baseline()))
    result = f"{now:.2f} s, {now / peer:.3f} of py-spy's {peer:.2f} s"
    row("The same on conda-forge's build", result, "<= 0.2", now <= 0.2 * peer)
    row(f"  {BASELINE}", f"{then:.2f} s, {then / peer:.2f} of py-spy's")


def verdict() -> None:
    source = THREE_RANKS.read_text()
    seconds = []
    for gigabytes in (0, 4):
        ballast = f"    ballast = [torch.ones(1 << 22) for _ in range({64 * gigabytes})]\n"
        with tempfile.TemporaryDirectory() as folder:
            case = Path(folder, "case.py")
            case.write_text(source.replace("def train():\n", "def train():\n" + ballast))
            with runner.started(case, PYTHON) as job:
                job.release()
                pid = job.marks()[0]["pid"]
                time.sleep(3)
                root = ["--pid", str(job.process.pid)]
                seconds.append(cold_seconds([TORCHBPF, "watch", "--once", *root], pid, "MISMATCH  rank 0 is"))
                if gigabytes == 0:
                    spy = [PY_SPY, "dump", "--native", "--subprocesses", *root]
                    peer = cold_seconds(spy, pid, "backward")
                    was = cold_seconds([baseline(), "watch", "--once", *root], pid, "MISMATCH  rank 0 is")
                    no_bpf = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin", TORCHBPF, "watch", "--once", *root]
                    without = cold_seconds(no_bpf, pid, "MISMATCH  rank 0 is")
    row(
        "watch --once on three hung ranks",
        f"{seconds[0]:.2f} s, {seconds[0] / peer:.3f} of py-spy's {peer:.2f} s",
        "<= 0.08",
        seconds[0] <= 0.08 * peer,
    )
    row(f"  {BASELINE}", f"{was:.2f} s, {was / peer:.2f} of py-spy's")
    row("  without BPF", f"{without:.2f} s, {without / peer:.2f} of py-spy's", "<= 0.5", without <= peer / 2)
    row(
        "  with 4 GB in each rank",
        f"{seconds[1]:.2f} s, {seconds[1] / seconds[0]:.2f} of that",
        "<= 2",
        seconds[1] <= 2 * seconds[0],
    )
    verdict_on_conda()


def latency() -> None:
    """Each kind of wait begins at its own time, beside 20 healthy jobs with a heartbeat."""
    phase, starts = random.Random(0), {}
    with runner.reaping(), daemon("--threshold", str(STALL_THRESHOLD_S)) as running:
        for number in range(20):
            heartbeat = "\n" * number + f"import time\nwhile True: time.sleep({0.2 + number / 10})"
            subprocess.Popen([PYTHON, "-c", heartbeat], env=os.environ | AS_JOB)
        for name, wait in WAITS.items():
            script = Path(tempfile.mkdtemp(dir="/run"), "job.py")
            script.write_text(HANGS_ON_CUE + wait)
            job = subprocess.Popen([PYTHON, script], stdin=subprocess.PIPE, env=os.environ | AS_JOB, cwd=script.parent)
            running.until(f"watching job {job.pid} ")
            time.sleep(phase.uniform(3, 6))
            assert job.stdin
            job.stdin.close()
            starts[name] = job.pid, time.time() + (0 if name == "a deadlock" else STALL_THRESHOLD_S)
        time.sleep(STALL_THRESHOLD_S + 15)
        for name, (pid, due) in starts.items():
            saved = [
                path.name.split("-")[1]
                for path in running.folder.glob(f"*-job{pid}-*")
                if "standstill" not in path.name
            ]
            delay = datetime.strptime(min(saved), "%Y%m%dT%H%M%S.%f%z").timestamp() - due if saved else math.inf
            row(f"To the incident of {name}", f"{delay:.1f} s", "<= 10 s", delay <= 10)


def snapshot() -> None:
    seconds = {}
    for threads in (1000, 10000):
        with runner.reaping():
            job = Workload("threads", str(threads))
            command = [TORCHBPF, "dump", "--pid", str(job.pid), "-o", "/run/snapshot.json"]
            seconds[threads] = cold_seconds(command, job.pid, "")
    ratio = seconds[10000] / seconds[1000]
    row(
        "Snapshot of 10,000 threads",
        f"{seconds[10000]:.2f} s, {ratio:.1f} times that of 1,000",
        "<= 2 s, 12",
        seconds[10000] <= 2 and ratio <= 12,
    )
