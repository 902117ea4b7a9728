"""What the daemon, `watch` and other tracers cost a job and its host."""

from __future__ import annotations

import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable

import runner
from bench_support import (
    TORCHBPF,
    Daemon,
    Workload,
    cpu_seconds,
    daemon,
    interval,
    margin,
    megabytes,
    offcputime,
    py_spy,
    row,
    start_watch,
    stop,
)

WARM_UP_S, DAEMON_S, WIDE_S, WATCH_S, SCRAPE_S, WINDOWS = 6, 45, 150, 20, 15, 10
# The costs that user/kernel/probes.cc budgets with.
SYSCALL_HIT_S, UPROBE_HIT_S = 500e-9, 5e-6
Starter = Callable[[], "subprocess.Popen[str]"]


def steady_state(running: Daemon, job: Workload, seconds: int = DAEMON_S) -> tuple[float, float, float]:
    """The daemon's CPU time, the job's, and the share of the time that the syscall programs were on."""
    running.until("watching job")
    time.sleep(WARM_UP_S)
    before = cpu_seconds([running.pid]), job.cpu_seconds(), running.metric("tracing_seconds_total")
    for _ in range(seconds // SCRAPE_S):
        time.sleep(SCRAPE_S)
        traced = running.metric("tracing_seconds_total")
    return cpu_seconds([running.pid]) - before[0], job.cpu_seconds() - before[1], (traced - before[2]) / seconds


def cost() -> None:
    for name, target in (("transformer", 0.001), ("ddp", 0.001), ("tiny-ops", 0.005), ("ping-pong", 0.005)):
        with runner.reaping():
            job = Workload(name, job=name == "ping-pong")
            with daemon() as running:
                own, used, traced = steady_state(running, job)
                looks = running.metric("looks_total")
            row(
                f"Cost to {name}, daemon",
                f"{own / used:.3%} ({looks:.0f} looks, traced {traced:.0%})",
                f"<= {target:.1%}",
                own / used <= target and traced == 0,
            )
            if name == "ping-pong":
                continue
            tracer = start_watch(job.pid)
            before = cpu_seconds([tracer.pid]), job.cpu_seconds()
            time.sleep(WATCH_S)
            own, used = cpu_seconds([tracer.pid]) - before[0], job.cpu_seconds() - before[1]
            hits = re.findall(r"(\S+) (\d+) hit", stop(tracer))
            probes = sum(int(n) * (SYSCALL_HIT_S if probe == "syscalls" else UPROBE_HIT_S) for probe, n in hits)
            share = (own + probes) / used
            row(f"Cost to {name}, watch", f"{share:.2%} (probes {probes / used:.2%})", "<= 1%", share <= 0.01)


def scale() -> None:
    with runner.reaping():
        job = Workload("wide")
        with daemon() as running:
            own, _, traced = steady_state(running, job, WIDE_S)  # Its looks are far apart.
            anonymous, maps = megabytes(running.pid)
            what = f"The daemon with 8 ranks and {running.metric('threads'):.0f} threads"
            row(what, f"{own / WIDE_S:.2%} of a core (traced {traced:.1%})", "<= 0.3%", own / WIDE_S <= 0.003)
            row(
                "  its anonymous memory and BPF maps",
                f"{anonymous:.0f} MB + {maps:.0f} MB",
                "<= 64 MB",
                anonymous + maps <= 64,
            )


def slowdowns(job: Workload, tracers: dict[str, Starter]) -> dict[str, list[float]]:
    """Interleaved one-second windows with each tracer on, with none, and with none again as a control."""
    windows: dict[str, list[float]] = {name: [] for name in ("off", "no tracer (control)", *tracers)}
    order = random.Random(0)
    for _ in range(WINDOWS):
        for name in order.sample(list(windows), len(windows)):
            tracer = tracers[name]() if name in tracers else None
            windows[name].append(job.step_ms())
            if tracer:
                stop(tracer)
    off = windows.pop("off")
    return {name: [ms / base - 1 for ms, base in zip(values, off)] for name, values in windows.items()}


def settled(*command: str) -> subprocess.Popen[str]:
    tracer = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True)
    time.sleep(0.7)
    if tracer.poll() is not None:
        raise RuntimeError(f"{command[0]} does not run here")
    return tracer


def peers() -> None:
    def start_daemon() -> subprocess.Popen[str]:
        return settled(TORCHBPF, "daemon", "--state-dir", "/run/incidents", "--listen", "127.0.0.1:0")

    spy, bcc = py_spy(), offcputime()
    with runner.reaping():
        job = Workload("tiny-ops")
        tracers: dict[str, Starter] = {
            "the daemon": start_daemon,
            "probes held on": lambda: start_watch(job.pid, "--overhead-budget", "100%"),
            "BCC's offcputime": lambda: settled(bcc),
            "py-spy record --native": lambda: settled(
                spy, "record", "--native", "--pid", str(job.pid), "-o", os.devnull
            ),
        }
        for name, shares in slowdowns(job, tracers).items():
            row(f"Timed: tiny-ops with {name}", interval(shares))
    with runner.reaping():
        idle, loop = Workload("threads", "1", job=True), Workload("getppid")
        tracers = {"the daemon": start_daemon, "syscall tracepoints on": lambda: start_watch(idle.pid)}
        for name, shares in slowdowns(loop, tracers).items():
            # No verdict is given where the interval lies on both sides of the target.
            mean, judged = statistics.fmean(shares), name == "the daemon"
            met = mean <= 0.01 if judged and abs(mean - 0.01) > margin(shares) else None
            row(f"Timed: an unrelated getppid loop with {name}", interval(shares), "<= 1%" * judged, met)
