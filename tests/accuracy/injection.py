"""Scores torchbpf on faults that a seed plants in healthy programs."""

from __future__ import annotations

import functools
import itertools
import random
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import blame
import drawing
import parallel
import planting
import runner
import score
import trial
from catalogue import PROGRAMS, Program
from drawing import Fault, Visit
from outcomes import Outcome, Result
from tracer import Tracer

# A run with a fault is short, because many do not hang and are drawn again.
STEPS, PAUSE_S = 24, 0.04
# A job hangs if it is alive and quiet for this long. A DataLoader takes 5 s to notice a dead worker.
HUNG_S = 7
MAX_DRAWS = 40
# Without PyTorch a draw is cheap, so a kind that seldom hangs gets several before another kind is drawn.
DRAWS_OF_A_KIND = 3
# What a seed draws depends on these.
SALTS = {"fault": "False", "healthy": "True"}


@dataclass(frozen=True)
class Settings:
    torchbpf: str
    python: str
    # Where the files of each run that is not right are kept.
    output: Path


@dataclass(frozen=True)
class Run:
    seed: int
    number: int
    # "fault", "healthy", "difference", "slowdown", or "steady" for a healthy run under `slow`.
    sort: str

    def generator(self, purpose: str) -> random.Random:
        """A run's draws depend on no other run, so it can be repeated alone."""
        return random.Random(f"{self.seed} {self.number} {SALTS.get(self.sort, self.sort)} {purpose}")

    @property
    def program(self) -> Program:
        weights = [one.difference_weight if self.sort == "difference" else one.weight for one in PROGRAMS]
        return self.generator("program").choices(PROGRAMS, weights)[0]

    @property
    def from_start(self) -> bool:
        return self.generator("attach").random() < 0.5

    @property
    def name(self) -> str:
        return f"{self.sort}-{self.number:03}-{self.program.name}"


def runs(seed: int, sort: str, count: int) -> list[Run]:
    return [Run(seed, number, sort) for number in range(count)]


def survey(python: str, program: Program) -> list[Visit]:
    """Every statement that a healthy run executes, and who does."""
    visits: list[Visit] = []

    def note(visit: Visit) -> bool:
        visits.append(visit)
        return False

    with trial.prepared(program.name, python) as job:
        job.start(planting.surveyed(program.source, job.address), STEPS, PAUSE_S)
        job.run_until(note)
        if job.process.returncode != 0:
            raise runner.BrokenCase(f"{program.name} fails without a fault: {job.errors.read_text()[-1000:]}")
    return visits


def keep(job: trial.Trial, tracer: Tracer, folder: Path, notes: str, *others: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for path in (job.script, job.output, job.errors, tracer.output, tracer.errors, tracer.snapshot, *others):
        if path.exists():
            shutil.copy(path, folder)
    (folder / "result.txt").write_text(notes + "\n")


def try_fault(settings: Settings, run: Run, fault: Fault) -> Result | None:
    """None if the job does not hang, which is decided without torchbpf."""
    with trial.prepared(run.program.name, settings.python) as job:
        planted = planting.plant(run.program.source, fault.kind, fault.place, job.address)
        job.start(planted.source, STEPS, PAUSE_S)
        tracer = Tracer(settings.torchbpf, job.process.pid, job.aside)
        if run.from_start:
            tracer.watch()
        count = itertools.count(1)
        culprit = job.run_until(lambda visit: fault.applies_to(visit) and next(count) == fault.visit)
        before = len(tracer.reports())
        spinner = culprit.tid if culprit and fault.kind == planting.Kind.SPINS else None
        if not culprit or not job.falls_quiet(HUNG_S if run.from_start else score.SETTLE_S["late"], spinner):
            return None
        printed = job.printed
        if run.from_start:
            tracer.stop()
        else:
            tracer.start("--once")
        try:
            reports = tracer.finish()
        except score.Wrong:
            if job.process.poll() is not None:
                return None
            raise
        if not job.falls_quiet(HUNG_S, spinner) or job.printed != printed:
            return None

        ended = trial.has_ended(culprit.pid, culprit.tid), trial.has_ended(culprit.pid, culprit.pid)
        truth = blame.Truth(run.program, planted, fault.kind, culprit, job.process.pid, *ended, job.errors.read_text())
        outcome, why = blame.judge(reports[:before], reports[before:], truth)
        who = "" if culprit.rank is None else f"rank {culprit.rank} in "
        what = f"{who}{planted.function}() {fault.kind.value} at line {planted.lines[0]}, pass {fault.visit}"
        what += ", watched from the start" if run.from_start else ", attached late"
        result = Result(run.name, outcome, "; ".join(filter(None, (what, why))), fault=fault.kind.value)
        if outcome != Outcome.RIGHT:
            tracer.dump()
            keep(job, tracer, settings.output / run.name, f"{result}\n{culprit}\nended: {truth.thread_ended}")
        return result


def score_fault(settings: Settings, run: Run, visits: list[Visit]) -> Result:
    for number in range(MAX_DRAWS):
        generator = run.generator(f"draw {number}")
        if run.program.torch or number % DRAWS_OF_A_KIND == 0:
            kind = drawing.draw_kind(run.program.source, visits, generator)
        if result := try_fault(settings, run, drawing.draw(kind, run.program.source, visits, generator)):
            return result
    raise runner.BrokenCase(f"none of {MAX_DRAWS} faults made it hang")


def score_run(settings: Settings, surveys: dict[str, list[Visit]], run: Run) -> Result:
    try:
        return score_fault(settings, run, surveys[run.program.name])
    except (score.Wrong, runner.BrokenCase, subprocess.TimeoutExpired) as error:
        return Result(run.name, Outcome.NOT_SCORED, str(error))


def score_all(settings: Settings, chosen: list[Run], jobs: int) -> Iterator[Result]:
    faulty = [program for program in PROGRAMS[::-1] if any(run.program == program for run in chosen)]
    surveyed = parallel.run_each(functools.partial(survey, settings.python), faulty, lambda one: one.torch, jobs)
    task = functools.partial(score_run, settings, {program.name: visits for program, visits in surveyed})
    for _, result in parallel.run_each(task, chosen, lambda run: run.program.torch, jobs):
        yield result
