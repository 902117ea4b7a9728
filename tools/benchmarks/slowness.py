"""How true `slow`'s lost share is, and what its recording costs."""

from __future__ import annotations

import json
import os
import signal
import statistics
import subprocess
import time

import runner
from bench_support import (
    PY_SPY,
    TORCHBPF,
    Workload,
    bpf_statistics,
    cpu_seconds,
    program_seconds,
    row,
    stop,
)

RECORD_S, WINDOWS = 20, 5
SLOWDOWNS = (0.17, 0.4, 0.8)


def pace(job: Workload) -> float:
    job.step_ms()
    return statistics.fmean(job.step_ms(0) for _ in range(WINDOWS))


def compare_with_gain(label: str, cause: str, *workload: str) -> None:
    """SIGUSR1 takes the fault out of the running job."""
    with runner.reaping():
        job = Workload(*workload)
        command = [TORCHBPF, "slow", "--pid", str(job.pid), "--duration", f"{WINDOWS + 1}s", "--format", "json"]
        tracer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        slow = pace(job)
        findings = json.loads(tracer.communicate()[0])["findings"]
        os.kill(job.pid, signal.SIGUSR1)
        gain = 1 - pace(job) / slow
    lost = sum(finding["lost_share"] for finding in findings if finding["cause"] == cause)
    row(f"Lost to {label}", f"{lost:.2f}, and {gain:.2f} was gained", "within 0.1", abs(lost - gain) <= 0.1)


def stragglers() -> None:
    for fault in ("input", "compute", "gc"):
        for slowdown in SLOWDOWNS:
            compare_with_gain(f"{fault}, aiming at {slowdown:.0%}", fault, "straggler", fault, str(slowdown))


def too_many_threads() -> None:
    cpus = len(os.sched_getaffinity(0))
    for ranks, threads in ((1, 2 * cpus), (1, 8 * cpus), (2, cpus), (2, 4 * cpus)):
        compare_with_gain(f"{ranks} x {threads} threads on {cpus} CPUs", "cpu", "crowded", str(ranks), str(threads))


def share_of(job: Workload, tracer: subprocess.Popen[str]) -> tuple[float, float]:
    """The tracer's own CPU time and that of its BPF programs, over the job's, once it has met the job's stacks."""
    time.sleep(3)
    before = cpu_seconds([tracer.pid]), program_seconds(tracer.pid), job.cpu_seconds()
    time.sleep(RECORD_S)
    after = cpu_seconds([tracer.pid]), program_seconds(tracer.pid), job.cpu_seconds()
    stop(tracer)
    own, kernel, used = (now - then for now, then in zip(after, before))
    return own / used, kernel / used


def cost(name: str) -> None:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    spy = [PY_SPY, "record", "--subprocesses", "--idle", "-o", "/run/spy.svg"]
    with runner.reaping(), bpf_statistics():
        job = Workload(name)
        for label, command in (("slow", [TORCHBPF, "slow", "--duration", "1h"]), ("py-spy record", spy)):
            tracer = subprocess.Popen([*command, "--pid", str(job.pid)], **quiet)  # type: ignore[call-overload]
            ours = label == "slow"
            if ours:
                tracer.stderr.readline()  # It has opened the job's libraries, and now records.
            own, kernel = share_of(job, tracer)
            met = own + kernel <= 0.005 if ours else None
            row(f"Cost to {name}, {label}", f"{own + kernel:.2%} (BPF {kernel:.2%})", "<= 0.5%" * ours, met)
    # It runs inside the job, so its cost can only be timed.
    steps = []
    for arguments in ((), ("--profile",)) * 2:
        with runner.reaping():
            steps.append(pace(Workload(name, *arguments)))
    row(f"Cost to {name}, torch.profiler (timed)", f"{sum(steps[1::2]) / sum(steps[::2]) - 1:+.0%}")


def slowness() -> None:
    stragglers()
    too_many_threads()
    for name in ("ddp", "transformer"):
        cost(name)
