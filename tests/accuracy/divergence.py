"""Runs torchbpf on jobs in which a seed has planted a difference in data, and asks their ranks for the truth."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import asdict, replace

import claims
import differences
import explanation
import injection
import parallel
import runner
import score
import sites
import trial
import witness
from catalogue import PROGRAMS
from claims import Testimony, Truth
from differences import Difference, Kind
from drawing import Visit
from explanation import Outcome, Result
from injection import HUNG_S, MAX_DRAWS, STEPS, Run, Settings
from outcomes import Json
from tracer import TIMEOUT_S, Tracer

DISTRIBUTED = [program for program in PROGRAMS if program.difference_weight]
PAUSE_S = 0.01
ANSWER_S = 20


def kind_of(run: Run) -> Kind:
    return list(Kind)[run.number % len(Kind)]


def plant(run: Run, survey: list[Visit], draw: int) -> Difference:
    generator, find = run.generator(f"draw {draw}"), functools.partial(sites.find, run.program, survey, STEPS)
    return differences.plant(run.program.source, kind_of(run), generator.randint(2, 4), find, generator)


def start(job: trial.Trial, planted: Difference) -> None:
    for name, text in planted.files.items():
        job.script.with_name(name).write_text(text)
    shutil.copy(witness.__file__, job.aside / "sitecustomize.py")
    job.start(planted.source, STEPS, PAUSE_S, PYTHONPATH=str(job.aside))


def ask(job: trial.Trial, ranks: int, questions: list[list[str]]) -> Testimony:
    """Leaves out a rank that does not answer."""
    (job.aside / witness.QUESTIONS).write_text(json.dumps(questions))
    answers = {rank: job.aside / f"rank-{rank}.json" for rank in range(ranks)}
    for path in answers.values():
        path.unlink(missing_ok=True)
    for pid in runner.descendants(job.process.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, witness.SIGNAL)
    deadline = time.monotonic() + ANSWER_S
    while not all(path.exists() for path in answers.values()) and time.monotonic() < deadline:
        time.sleep(trial.POLL_S)
    return {rank: json.loads(path.read_text()) for rank, path in answers.items() if path.exists()}


def end(job: trial.Trial) -> None:
    with runner.reaping():
        job.process.kill()


def retrace(job: trial.Trial, planted: Difference, why: list[Json], first: Testimony) -> Testimony:
    """Runs the job again, because a trace changes the bytecode that torchbpf reads. Empty if it hangs elsewhere."""
    files = {entry["location"]["file"] for entry in why if claims.needs_trace(entry)}
    if not files:
        return {}

    def lines(ranks: Testimony) -> dict[int, list[tuple[str, int]]]:
        kept = files | {str(job.script)}
        return {n: [(f["file"], f["line"]) for f in ranks[n]["frames"] if f["file"] in kept] for n in ranks}

    end(job)
    (job.aside / witness.FILES_TO_TRACE).write_text(json.dumps(sorted(files)))
    start(job, planted)
    job.release()
    second = ask(job, planted.ranks, claims.questions(why)) if job.falls_quiet(score.SETTLE_S["late"], None) else {}
    return second if lines(second) == lines(first) else {}


def verdict_on_hang(job: trial.Trial, tracer: Tracer, from_start: bool) -> Json | None:
    """None if the job does not hang, which is decided without torchbpf."""
    if from_start:
        tracer.watch()
    job.release()
    if not job.falls_quiet(HUNG_S if from_start else score.SETTLE_S["late"], None):
        return None
    printed = job.printed
    if from_start:
        tracer.stop()
    else:
        tracer.start("--once")
    try:
        reports = tracer.finish()
    except score.Wrong:
        if job.process.poll() is not None:
            return None
        raise
    # A rank that has raised or ended leaves a hang of another kind.
    if not job.falls_quiet(HUNG_S, None) or job.printed != printed or "Traceback" in job.errors.read_text():
        return None
    return reports[-1]


def try_difference(settings: Settings, run: Run, planted: Difference, draw: int) -> Result | None:
    with trial.prepared(run.program.name, settings.python) as job:
        start(job, planted)
        tracer = Tracer(settings.torchbpf, job.process.pid, job.aside)
        if not (report := verdict_on_hang(job, tracer, run.from_start)):
            return None
        why = explanation.why_of(report)
        truth = Truth(ask(job, planted.ranks, claims.questions(why)))
        judge = functools.partial(explanation.judge, run.name, kind_of(run), report, run.program, planted)
        # The second run ends the first, and may show an entry to be false.
        if not judge(truth).flawless or any(map(claims.needs_trace, why)):
            tracer.dump()
        truth = Truth(truth.ranks, retrace(job, planted, why, truth.ranks))
        result = judge(truth)
        how = f"; draw {draw + 1}, " + ("watched from the start" if run.from_start else "attached late")
        result = replace(result, description=result.description + how)
        if not result.flawless:
            folder = settings.output / run.name
            injection.keep(job, tracer, folder, str(result))
            for name, text in {**planted.files, "truth.json": json.dumps(asdict(truth))}.items():
                (folder / name).write_text(text)
            with (folder / "report.txt").open("w") as text_report:
                command = [settings.torchbpf, "analyze", str(tracer.snapshot)]
                subprocess.run(command, stdout=text_report, stderr=text_report, timeout=TIMEOUT_S, check=False)
        return result


def score_run(settings: Settings, surveys: dict[str, list[Visit]], run: Run) -> Result:
    try:
        for draw in range(MAX_DRAWS):
            if result := try_difference(settings, run, plant(run, surveys[run.program.name], draw), draw):
                return result
        raise runner.BrokenCase(f"none of {MAX_DRAWS} differences made it hang")
    except (score.Wrong, runner.BrokenCase, subprocess.TimeoutExpired) as error:
        return Result(run.name, kind_of(run), Outcome.NOT_SCORED, str(error))


def score_all(settings: Settings, chosen: list[Run], jobs: int) -> Iterator[Result]:
    programs = [program for program in DISTRIBUTED if any(run.program == program for run in chosen)]
    surveyed = parallel.run_each(functools.partial(injection.survey, settings.python), programs, lambda _: True, jobs)
    task = functools.partial(score_run, settings, {program.name: visits for program, visits in surveyed})
    for _, result in parallel.run_each(task, chosen, lambda _: True, jobs):
        yield result
