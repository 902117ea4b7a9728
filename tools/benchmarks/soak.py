"""An hour of healthy jobs and hangs in turn, under one daemon."""

from __future__ import annotations

import contextlib
import itertools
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
from unittest import mock

import runner
from bench_support import AS_JOB, PYTHON, TORCHBPF, Daemon, daemon, megabytes, row

SECONDS, PARTS, THRESHOLD_S = 3600, 6, 15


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


def kinds_saved(running: Daemon, before: set[Path]) -> dict[Path, str]:
    """Of the new incidents, less those of the jobs that we have killed."""
    kinds = {path: path.stem.rsplit("-", 1)[1] for path in set(running.folder.glob("incident-*")) - before}
    return {path: kind for path, kind in kinds.items() if kind != "died"}


def run_case(running: Daemon, case: Path, variant: str, seconds: float) -> str:
    """Returns what went wrong, if anything."""
    header, before = runner.header(case, variant, "daemon"), set(running.folder.glob("incident-*"))
    # The real NCCL, if it were preloaded, would take the stand-in's place.
    env = {} if header.keys() & {"torch", "gpu"} else AS_JOB
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, env):
        job = runner.Job(case, PYTHON, Path(folder), variant)
        job.release()
        job.marks()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not set(kinds_saved(running, before).values()) & set(
            header["expect"].split()
        ):
            time.sleep(0.5)
        saved = kinds_saved(running, before)
        right = not saved if header["expect"] == "healthy" else set(saved.values()) & set(header["expect"].split())
        for path in () if right else saved:
            subprocess.run([TORCHBPF, "analyze", path], stdout=sys.stderr, check=False)
        end_all_but(running.pid)
    while running.metric("jobs") > 0:
        time.sleep(0.5)
    return "" if right else f"{case.name} {variant}: {sorted(set(saved.values()))}"


def soak() -> None:
    runs: dict[bool, list[tuple[Path, str]]] = {True: [], False: []}
    for case in runner.cases():
        for variant, mode in runner.runs(case):
            header = runner.header(case, variant, mode)
            if mode == "daemon" and header["expect"] != "shown" and "matrix" not in header:
                runs[header["expect"] == "healthy"].append((case, variant))
    choice, samples = random.Random(0), []
    queues = {healthy: itertools.cycle(choice.sample(cases, len(cases))) for healthy, cases in runs.items()}
    faults: dict[bool, list[str]] = {True: [], False: []}
    with daemon("--threshold", str(THRESHOLD_S)) as running:
        start = time.monotonic()
        for part in range(1, PARTS + 1):
            while time.monotonic() < start + SECONDS * part / PARTS:
                for healthy, seconds in ((True, THRESHOLD_S + 10), (False, THRESHOLD_S + 20)):
                    faults[healthy].append(run_case(running, *next(queues[healthy]), seconds))
                    if faults[healthy][-1]:
                        print(faults[healthy][-1], file=sys.stderr, flush=True)
            time.sleep(2)
            samples.append(
                (round(megabytes(running.pid)[0]), len(os.listdir(f"/proc/{running.pid}/fd")), map_entries(running.pid))
            )
    # A standstill does not page, and is the right answer for a healthy job that only waits to be told to stop.
    still = [fault for fault in faults[True] if fault.endswith("['standstill']")]
    faults[True] = ["" if fault in still else fault for fault in faults[True]]
    for healthy, what in ((True, "false alarms in {} healthy jobs"), (False, "misses in {} hangs")):
        wrong = sum(map(bool, faults[healthy]))
        row("Soak: " + what.format(len(faults[healthy])), str(wrong), "0", wrong == 0)
    row("  healthy jobs that stood still", ", ".join(sorted({fault.split()[0] for fault in still})) or "none")
    for index, name in enumerate(("anonymous MB", "descriptors", "map entries")):
        row(f"  {name}, every ten minutes", ", ".join(str(sample[index]) for sample in samples))
