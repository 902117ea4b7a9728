"""How the cost of a verdict grows with the number of waiters, on each kind of wait."""

from __future__ import annotations

import os
import runpy
import signal
import subprocess
import tempfile
import time

from bench_support import PYTHON, TORCHBPF, WORKLOADS, row

SCRIPT = WORKLOADS / "many_waiters.py"
USUAL_SIZES = {"THREADS": 300, "TASKS": 100, "WORKERS": 64}
MOST_GROWTH = 15


def cost_of_verdict(kind: str, count: int) -> tuple[float, float]:
    """CPU seconds, and the most memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["prlimit", "--nofile=20000", PYTHON, str(SCRIPT), kind, str(count)]
        job = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder, start_new_session=True)
        try:
            if not job.stdout or not job.stdout.readline():
                raise RuntimeError(f"{kind} did not start")
            time.sleep(2)
            watch = [TORCHBPF, "watch", "--once", "--pid", str(job.pid), "--threshold", "1s"]
            tracer = subprocess.Popen(["prlimit", "--cpu=30", *watch], stdout=subprocess.DEVNULL)
            usage = os.wait4(tracer.pid, 0)[2]
            return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
        finally:
            os.killpg(job.pid, signal.SIGKILL)
            job.wait()


def waiters() -> None:
    kinds = runpy.run_path(str(SCRIPT))
    for family, size in USUAL_SIZES.items():
        for kind in kinds[family]:
            (cpu, memory), (more_cpu, more_memory) = (cost_of_verdict(kind, count) for count in (size, 10 * size))
            growth = max(more_cpu / cpu, more_memory / memory)
            result = f"{cpu:.1f} to {more_cpu:.1f} s, {memory:.0f} to {more_memory:.0f} MB"
            row(f"{size} and {10 * size:,} waiters: {kind}", result, f"<= {MOST_GROWTH}x", growth <= MOST_GROWTH)
