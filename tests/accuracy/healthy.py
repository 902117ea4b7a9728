"""Runs the programs without a fault, under `watch` and a daemon at once, on a calm machine and then on a loaded one.

Or it runs them under `run --kill-after`, which must end none.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import injection
import parallel
import runner
import score
import trial
from injection import Run, Settings
from outcomes import Outcome, Result
from tracer import DEFAULT_THRESHOLD_S, Daemon, Tracer

# A job is said to stand still 2 s after the threshold.
STEPS_LAST_S = DEFAULT_THRESHOLD_S + 4
KILL_AFTER_S = 30
# A job that never seemed to move would be ended well before this.
STEPS_OUTLAST_A_KILL_S = DEFAULT_THRESHOLD_S + KILL_AFTER_S + 15
KILL_STATUS = 124
LONGEST_RUN_S = 4 * trial.PATIENCE_S
PAUSES_S = (0.03, 0.1, 0.3)
CORES = len(os.sched_getaffinity(0))
# For each of --jobs. The runs mostly sleep, so it takes many to fill the machine.
CALM_RUNS, LOADED_RUNS = 1, 3


@dataclass(frozen=True)
class Watched(Result):
    loaded: bool = False
    seconds: float = 0
    # The mean number of threads on the whole machine that ran or wanted to, for each core.
    load: float = 0
    # That of `run`, if the job was under it.
    status: int | None = None


def is_loaded(run: Run) -> bool:
    return run.number % 2 == 1


def load_now() -> float:
    """It leaves out the thread that asks."""
    return (int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1) / CORES


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    # Each ends by itself if this process is killed.
    spin = ["sh", "-c", f"while kill -0 {os.getpid()}; do :; done"]
    processes = [subprocess.Popen(spin, start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def follow(job: trial.Trial, tracer: Tracer) -> list[float]:
    """Until the job has ended well. Returns the loads meanwhile."""
    deadline, dumped, loads = time.monotonic() + trial.PATIENCE_S, False, [load_now()]
    while job.process.poll() is None and time.monotonic() < deadline:
        if not dumped and any(report["findings"] for report in tracer.reports()):
            tracer.dump()
            dumped = True
        time.sleep(trial.POLL_S)
        loads.append(load_now())
    if job.process.poll() != 0:
        raise runner.BrokenCase(f"it does not end well without a fault: {job.errors.read_text()[-300:]!r}")
    return loads


def watch(settings: Settings, run: Run) -> Watched:
    pause_s = run.generator("pace").choice(PAUSES_S)
    with trial.prepared(run.program.name, settings.python) as job:
        job.start(run.program.source, round(STEPS_LAST_S / pause_s), pause_s)
        tracer = Tracer(settings.torchbpf, job.process.pid, job.aside, threshold_s=None)
        daemon = Daemon(settings.torchbpf, job.process.pid, job.aside)
        tracer.watch()
        daemon.await_job()
        job.release()
        began = time.monotonic()
        load = statistics.mean(follow(job, tracer))
        seconds = time.monotonic() - began
        tracer.stop()
        alarms = [finding["summary"] for report in tracer.finish() for finding in report["findings"]][:1]
        alarms += [f"the daemon saved {path.name}" for path in daemon.finish()]
        what = f"{seconds:.0f} s in steps of {pause_s} s, at a load of {load:.1f}"
        outcome = Outcome.FALSE_ALARM if alarms else Outcome.RIGHT
        result = Watched(run.name, outcome, "; ".join([what, *alarms]), True, "", is_loaded(run), seconds, load)
        if alarms:
            injection.keep(job, tracer, settings.output / run.name, str(result), daemon.log, *daemon.incidents())
        return result


def run_with_kill_after(settings: Settings, run: Run) -> Watched:
    """Each program exits with 0, so any other status is one that it has lost."""
    pause_s = run.generator("pace").choice(PAUSES_S)
    with trial.prepared(run.program.name, settings.python) as job:
        state, wrapper = job.aside / "incidents", job.aside / "python"
        command = [settings.torchbpf, "run", "--kill-after", f"{KILL_AFTER_S}s", "--state-dir", str(state)]
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command)} -- {shlex.quote(settings.python)} "$@"\n')
        wrapper.chmod(0o755)
        job.python, path = str(wrapper), f"{Path(settings.python).parent}:{os.defpath}"
        job.start(run.program.source, round(STEPS_OUTLAST_A_KILL_S / pause_s), pause_s, PATH=path)
        job.release()
        began, loads = time.monotonic(), [load_now()]
        while job.process.poll() is None:
            if time.monotonic() - began > LONGEST_RUN_S:
                raise runner.BrokenCase(f"it does not end without a fault: {job.errors.read_text()[-300:]!r}")
            time.sleep(trial.POLL_S)
            loads.append(load_now())
        seconds, load, status = time.monotonic() - began, statistics.mean(loads), job.process.returncode
        what = f"{seconds:.0f} s in steps of {pause_s} s, at a load of {load:.1f}"
        what += {0: "", KILL_STATUS: "; it was ended"}.get(status, f"; it exited with {status}")
        outcome = Outcome.FALSE_ALARM if status else Outcome.RIGHT
        result = Watched(run.name, outcome, what, True, "", is_loaded(run), seconds, load, status)
        if status:
            tracer = Tracer(settings.torchbpf, job.process.pid, job.aside)
            injection.keep(job, tracer, settings.output / run.name, str(result), *state.glob("incident-*"))
        return result


def score_run(how: Callable[[Settings, Run], Watched], settings: Settings, run: Run) -> Result:
    try:
        return how(settings, run)
    except (score.Wrong, runner.BrokenCase, subprocess.TimeoutExpired) as error:
        return Result(run.name, Outcome.NOT_SCORED, str(error), healthy=True)


def score_all(settings: Settings, chosen: list[Run], jobs: int, kill_after: bool = False) -> Iterator[Result]:
    task = functools.partial(score_run, run_with_kill_after if kill_after else watch, settings)
    for loaded in (False, True):
        half = [run for run in chosen if is_loaded(run) == loaded]
        room = jobs * (LOADED_RUNS if loaded else CALM_RUNS)
        with busy_processes(CORES if loaded and half else 0):
            for _, result in parallel.run_each(task, half, lambda run: run.program.torch, room, own_pids=True):
                yield result


def summary(results: list[Result]) -> str:
    lines = []
    for loaded, name in ((False, "calm"), (True, "loaded")):
        if half := [one for one in results if isinstance(one, Watched) and one.loaded == loaded]:
            lasting = sum(one.seconds > DEFAULT_THRESHOLD_S for one in half)
            lines.append(
                f"Healthy runs on a {name} machine: {len(half)}, of which {lasting} outlasted the threshold. "
                f"Runnable threads for each core: {statistics.mean(one.load for one in half):.1f}."
            )
    if under_run := [one for one in results if isinstance(one, Watched) and one.status is not None]:
        lasting = sum(one.seconds > DEFAULT_THRESHOLD_S + KILL_AFTER_S for one in under_run)
        ended = sum(one.status == KILL_STATUS for one in under_run)
        lost = sum(one.status not in (0, KILL_STATUS) for one in under_run)
        lines.append(
            f"Under --kill-after {KILL_AFTER_S}s: {len(under_run)}, of which {lasting} lasted long enough to be ended. "
            f"Ended: {ended}. With another exit status than their own: {lost}."
        )
    return "\n".join(lines)
