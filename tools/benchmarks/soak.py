"""Twenty minutes of healthy jobs that start and are killed under one daemon."""

from __future__ import annotations

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import runner
from bench_support import PYTHON, TORCHBPF, daemon, megabytes, row

SECONDS, QUARTERS = 20 * 60, 4


def map_entries(pid: int) -> int:
    """In the maps that have no bound of their own on age: the others are LRU, or die with their task."""
    details = "".join(path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
    hashes = set(re.findall(r"map_type:\s*1\n(?:.+\n)*?map_id:\s*(\d+)", details))
    return sum(
        len(json.loads(subprocess.check_output(["bpftool", "-j", "map", "dump", "id", number]))) for number in hashes
    )


def end_all_but(kept: int) -> None:
    """Orphans come to us, as this is the first process of its namespace."""
    while pids := [pid for pid in runner.descendants(os.getpid()) if pid != kept]:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def soak() -> None:
    cases = sorted((runner.HERE / "cases").glob("healthy_*.py"))
    choice, started, samples = random.Random(0), 0, []
    with daemon("--threshold", "10s") as running:
        for _ in range(QUARTERS):
            deadline = time.monotonic() + SECONDS / QUARTERS
            while time.monotonic() < deadline:
                with tempfile.TemporaryDirectory() as folder:
                    case = choice.choice(cases)
                    job = runner.Job(case, PYTHON, Path(folder), runner.runs(case)[0][0])
                    job.release()
                    time.sleep(choice.uniform(2, 25))
                    end_all_but(running.pid)
                    started += 1
            while running.metric("jobs") > 0:
                time.sleep(1)
            time.sleep(2)
            samples.append(
                (round(megabytes(running.pid)[0]), len(os.listdir(f"/proc/{running.pid}/fd")), map_entries(running.pid))
            )
        alarms = list(running.folder.iterdir())
        row(f"Soak: false alarms in {started} jobs", str(len(alarms)), "0", not alarms)
        for alarm in alarms:
            subprocess.run([TORCHBPF, "analyze", alarm], stdout=sys.stderr, check=False)
    for index, name in enumerate(("anonymous MB", "descriptors", "map entries")):
        row(f"  {name}, every five minutes", ", ".join(str(sample[index]) for sample in samples))
