"""What the daemon, `watch` and other tracers cost a job and its host."""

from __future__ import annotations

import contextlib
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import runner
from bench_support import (
    BASELINE,
    PY_SPY,
    PYTHON,
    ROOT,
    TORCHBPF,
    Daemon,
    Workload,
    baseline,
    bpf_statistics,
    compiled,
    cpu_seconds,
    daemon,
    interval,
    offcputime,
    program_seconds,
    row,
    start_watch,
    stop,
    uprobe_hits,
)

WARM_UP_S, DAEMON_S, WIDE_S, WATCH_S, SCRAPE_S, WINDOWS, TAX_ROUNDS = 15, 45, 90, 60, 15, 10, 5
POLL_IS_KNOWN_S = 5
UPROBE_HIT_S = 5e-6  # What the budget charges.
Starter = Callable[[], "subprocess.Popen[str]"]


def spent(tracer: int, job: Workload) -> list[float]:
    """So far: the tracer's CPU time, that of its BPF programs, and the job's."""
    return [cpu_seconds([tracer]), program_seconds(tracer), job.cpu_seconds()]


def steady_state(running: Daemon, job: Workload, seconds: int = DAEMON_S) -> list[float]:
    """The same for a while, and the share of it for which syscalls were traced."""
    running.until("watching job")
    time.sleep(WARM_UP_S)
    before = [*spent(running.pid, job), running.metric("tracing_seconds_total") / seconds]
    for _ in range(seconds // SCRAPE_S):
        time.sleep(SCRAPE_S)
        traced = running.metric("tracing_seconds_total") / seconds
    return [now - then for now, then in zip([*spent(running.pid, job), traced], before)]


def watch_cost(job: Workload, program: str, seconds: int) -> tuple[float, float]:
    """As a share of the job's CPU time, and of one core."""
    tracer = start_watch(job.pid, program=program)
    time.sleep(WARM_UP_S)
    before, hits_before = spent(tracer.pid, job), uprobe_hits(tracer.pid)
    time.sleep(seconds)
    own, programs, used = (now - then for now, then in zip(spent(tracer.pid, job), before))
    # The kernel does not time the trap that leads to a uprobe's program.
    total = own + programs + (uprobe_hits(tracer.pid) - hits_before) * UPROBE_HIT_S
    stop(tracer)
    return total / used, total / seconds


def watch() -> None:
    for name in ("transformer", "ddp", "tiny-ops"):
        with runner.reaping(), bpf_statistics():
            job = Workload(name)
            then, now = watch_cost(job, baseline(), WATCH_S // 3), watch_cost(job, TORCHBPF, WATCH_S)
            for what, share, was in zip(("its CPU time", "a core"), now, then):
                result = f"{share:.3%}; {BASELINE} {was:.2%}"
                row(f"Cost of watch to {name}, as a share of {what}", result, "<= 0.1%", share <= 0.001)


def cost() -> None:
    for name in ("transformer", "ddp", "tiny-ops"):
        with runner.reaping(), bpf_statistics():
            job = Workload(name)
            with daemon() as running:
                own, programs, used, traced = steady_state(running, job)
            share = (own + programs) / used
            row(f"Cost to {name}, daemon", f"{share:.3%} (traced {traced:.0%})", "<= 0.05%", share <= 0.0005)


def mount_environment() -> str:
    mount = tempfile.mkdtemp(dir="/run")
    subprocess.run(
        ["bindfs", "-r", "--no-allow-other", next(ROOT.glob(".venv/lib/*/site-packages")), mount], check=True
    )
    return mount


def measure_scale(what: str, megabytes_allowed: int, remote_environments: int = 0) -> None:
    shares = []
    for program in (baseline(), TORCHBPF):
        # Each gets a job of the same age, as idle threads are inspected once when they pass the threshold.
        with runner.reaping():
            job = Workload("wide", *(mount_environment() for _ in range(remote_environments)))
            with daemon(program=program) as running:
                own, programs, _, traced = steady_state(running, job, WIDE_S)  # Its inspections are far apart.
                shares.append((own + programs) / WIDE_S)
                memory, threads = running.metric("anonymous_memory_bytes") / 2**20, running.metric("threads")
    result = f"{shares[1]:.2%} of a core; {BASELINE} {shares[0]:.2%}"
    row(f"The daemon with 8 ranks, {what.format(threads)}", result, "<= 0.2%", shares[1] <= 0.002)
    row(
        "  its memory",
        f"{memory:.0f} MB (traced {traced:.1%})",
        f"<= {megabytes_allowed} MB",
        memory <= megabytes_allowed,
    )


def scale() -> None:
    measure_scale("and {:.0f} threads", 64)


def remote() -> None:
    """Each rank loads PyTorch from a FUSE mount of its own."""
    measure_scale("64 workers and 8 remote environments", 100, remote_environments=8)


def tax() -> None:
    """What an unrelated process pays. The job is a loop around a sleep, and so is traced once."""
    with runner.reaping():
        job = Workload("threads", "4", job=True)
        for load, target in (("getppid", 0.02), ("pipe", 0.05)):
            best: dict[str, float] = {}
            for _ in range(TAX_ROUNDS):
                for name in ("none", "watch", "daemon", "no tracer (control)"):
                    with contextlib.ExitStack() as tracers:
                        if name == "watch":
                            tracers.callback(stop, start_watch(job.pid))
                        if name == "daemon":
                            tracers.enter_context(daemon()).until("watching job")
                        batch = float(subprocess.check_output(["taskset", "-c", "0", compiled("loops"), "best", load]))
                    best[name] = min(batch, best.get(name, batch))
            for name in ("no tracer (control)", "watch", "daemon"):
                share = best[name] / best["none"] - 1
                row(
                    f"An unrelated {load} loop with {name}",
                    f"{share:+.1%} of {best['none']:.0f} ns",
                    f"<= {target:.0%}",
                    share <= target,
                )
    tax_of_a_polled_lock()


def tax_of_a_polled_lock() -> None:
    """The same, while a job's wait for a lock file is timed."""
    with tempfile.TemporaryDirectory() as folder, runner.reaping():
        Path(folder, "build.lock").touch()
        loop = "import os, time\nwhile os.path.exists('build.lock'): time.sleep(0.05)"
        best: dict[str, float] = {}
        for _ in range(TAX_ROUNDS):
            for program in ("", TORCHBPF, baseline()):
                job = subprocess.Popen([PYTHON, "-c", loop], cwd=folder)
                tracer = start_watch(job.pid, "--threshold", "60s", program=program) if program else None
                time.sleep(POLL_IS_KNOWN_S)
                batch = float(subprocess.check_output(["taskset", "-c", "0", compiled("loops"), "best", "getppid"]))
                best[program] = min(batch, best.get(program, batch))
                if tracer:
                    stop(tracer)
                job.kill()
                job.wait()
        now, then = (best[program] / best[""] - 1 for program in (TORCHBPF, baseline()))
        result = f"{now:+.1%} of {best['']:.0f} ns; {BASELINE} {then:+.1%}"
        row("An unrelated getppid loop while a polled lock is traced", result, "<= 5%", now <= 0.05)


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

    spy, bcc = PY_SPY, offcputime()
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
