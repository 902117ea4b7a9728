"""How true a flame graph's times are, and what recording one costs."""

from __future__ import annotations

import json
import re
import subprocess
import time
from pathlib import Path

import runner
from bench_support import (
    PYTHON,
    TORCHBPF,
    WORKLOADS,
    Workload,
    bpf_statistics,
    cpu_seconds,
    offcputime,
    program_seconds,
    row,
    stop,
)

RECORD_S = 20


def record(pid: int, path: str = "/run/waits.folded") -> subprocess.Popen[str]:
    tracer = subprocess.Popen(
        [TORCHBPF, "flamegraph", "--pid", str(pid), "--duration", "1h", "-o", path], stderr=subprocess.PIPE, text=True
    )
    assert tracer.stderr
    tracer.stderr.readline()
    return tracer


def accuracy() -> None:
    """Each is held against what the program itself measured, as a sleep of 1 ms takes longer than that."""
    with runner.reaping():
        job = subprocess.Popen(
            [PYTHON, WORKLOADS / "known_waits.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        assert job.stdin and job.stdout
        job.stdout.readline()
        bcc = subprocess.Popen([offcputime(), "8"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        time.sleep(2)
        tracer, start = record(job.pid), time.monotonic()
        job.stdin.write("\n")
        truth = json.loads(job.stdout.readline().split(maxsplit=1)[1]) | {"for_ever": time.monotonic() - start}
        stop(tracer)
        theirs = bcc.communicate()[0]
    lines = Path("/run/waits.folded").read_text().splitlines()
    for name, seconds in truth.items():
        ours = sum(int(line.split()[-1]) for line in lines if f";{name} (" in line) / 1e6
        peer = sum(map(int, re.findall(rf"-\s+{name} \(\d+\)\s+(\d+)", theirs))) / 1e6
        agrees = abs(ours / seconds - 1) <= 0.05 and (name == "for_ever" or abs(peer / ours - 1) <= 0.05)
        row(f"The wait {name}, of {seconds:.3f} s", f"{ours:.3f} s; offcputime {peer:.3f} s", "within 5%", agrees)


def flames() -> None:
    accuracy()
    with runner.reaping(), bpf_statistics():
        job = Workload("ddp")
        tracer = record(job.pid)
        before = cpu_seconds([tracer.pid]), program_seconds(tracer.pid), job.cpu_seconds()
        time.sleep(RECORD_S)
        own, kernel, used = (
            now - then
            for now, then in zip((cpu_seconds([tracer.pid]), program_seconds(tracer.pid), job.cpu_seconds()), before)
        )
        stop(tracer)
        row(
            "Cost to ddp, flamegraph",
            f"{(own + kernel) / used:.2%} (BPF {kernel / used:.2%})",
            "<= 2%",
            own + kernel <= 0.02 * used,
        )
