"""How soon a verdict, an incident and a snapshot come."""

from __future__ import annotations

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import runner
from bench_support import AS_JOB, PYTHON, ROOT, TORCHBPF, Workload, daemon, py_spy, row

RUNS, STALL_THRESHOLD_S = 5, 12
# Works until it reads a line, and then takes a lock that is held.
HANGS_ON_CUE = """
import select, sys, threading, time
lock, held = threading.Lock(), threading.Event()
def hold():
    with lock:
        held.set()
        time.sleep(600)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    pass
if sys.argv[1] == "deadlock":
    with lock:
        with lock:
            pass
threading.Thread(target=hold).start()
held.wait()
with lock:
    pass
"""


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


def verdict() -> None:
    source = (ROOT / "tests/hangs/cases/dist_reduce_on_rank0_only.py").read_text()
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
                    spy = [py_spy(), "dump", "--native", "--subprocesses", *root]
                    peer = cold_seconds(spy, pid, "backward")
    row(
        "watch --once on three hung ranks",
        f"{seconds[0]:.2f} s, {seconds[0] / peer:.2f} of py-spy's {peer:.2f} s",
        "<= 0.5",
        seconds[0] <= peer / 2,
    )
    row(
        "  with 4 GB in each rank",
        f"{seconds[1]:.2f} s, {seconds[1] / seconds[0]:.2f} of that",
        "<= 2",
        seconds[1] <= 2 * seconds[0],
    )


def latency() -> None:
    """The worst of some runs, each begun at another phase of the daemon's clock."""
    phase = random.Random(0)
    for kind, threshold, target in (("deadlock", 120, 5), ("stall", STALL_THRESHOLD_S, 2)):
        delays = []
        with daemon("--threshold", str(threshold)) as running:
            for _ in range(RUNS):
                job = subprocess.Popen(
                    [PYTHON, "-c", HANGS_ON_CUE, kind], stdin=subprocess.PIPE, env=os.environ | AS_JOB
                )
                running.until("watching job")
                time.sleep(phase.uniform(2, 4))
                assert job.stdin
                job.stdin.close()
                start = time.monotonic()
                running.until(f"{kind} in job {job.pid} of")
                delays.append(time.monotonic() - start - (threshold if kind == "stall" else 0))
                job.kill()
                job.wait()
        since = "a stall's threshold" if kind == "stall" else "the start of a deadlock"
        row(f"From {since} to its incident", f"{max(delays):.1f} s", f"<= {target} s", max(delays) <= target)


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
