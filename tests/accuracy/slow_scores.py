"""Scores `torchbpf slow`, and `py-spy record` beside it, on slowdowns that a seed plants in healthy programs."""

from __future__ import annotations

import functools
import json
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import meter
import parallel
import runner
import slowdowns
import trial
from injection import Run, Settings
from outcomes import Json
from slowdowns import Slowdown

RECORD_S, PEER_S = 10, 3
# A machine's speed changes within seconds, so the gain is timed in short turns without the slowdown and with it.
TURNS, HEALTHY_TURN_S, SLOW_TURN_S = 3, 0.6, 1.1
PREFETCHED_BATCHES = 3
LEAST_GAIN, MOST_DRAWS = 0.2, 4
# The share of the time that a planted line aims to take. In a healthy run it is too small to be a finding.
SHARES, HEALTHY_SHARES = (0.25, 0.75), (0.0, 0.04)
FIRST_LINES, MOST_PHASE_ERROR, MOST_GAIN_ERROR = 3, 0.05, 0.1


@dataclass(frozen=True)
class Result:
    name: str
    healthy: bool
    description: str
    scored: bool = True
    found: bool = False
    found_by_peer: bool = False
    # Those that have no culprit at the planted line.
    other_findings: tuple[str, ...] = ()
    worst_phase: str = ""
    phase_error: float = 0
    gain: float | None = None
    lost_share: float | None = None

    @property
    def gain_error(self) -> float:
        return 0 if self.gain is None or self.lost_share is None else abs(self.lost_share - self.gain)

    @property
    def flaws(self) -> list[str]:
        checks = {
            "not scored": not self.scored,
            "line missed": self.scored and not self.healthy and not self.found,
            "false alarm" if self.healthy else "other finding": bool(self.other_findings),
            "phase off": self.phase_error > MOST_PHASE_ERROR,
            "lost_share off": self.gain_error > MOST_GAIN_ERROR,
        }
        return [flaw for flaw, present in checks.items() if present]

    def __str__(self) -> str:
        parts = [self.description, *self.other_findings]
        parts += [f"gain {self.gain:.2f}"] if self.gain is not None else []
        parts += [f"lost_share {self.lost_share:.2f}"] if self.lost_share is not None else []
        parts += [f"{self.worst_phase} off by {self.phase_error:.3f}"] if self.scored else []
        parts += ["py-spy missed it"] if self.scored and not self.healthy and not self.found_by_peer else []
        return f"{', '.join(self.flaws) or 'right':20} {self.name}: {'; '.join(parts)}"


def program_of(run: Run) -> str:
    return list(slowdowns.PROGRAMS)[run.number % len(slowdowns.PROGRAMS)]


def name_of(run: Run) -> str:
    return f"{run.sort}-{run.number:03}-{program_of(run)}"


class Job:
    def __init__(self, started: trial.Trial, planted: Slowdown) -> None:
        self.trial, self.planted = started, planted
        packages = started.aside / "site-packages"
        packages.mkdir()
        shutil.copy(meter.__file__, packages)
        self.shared = meter.mapped(packages)
        started.start(planted.source, planted.ranks, planted.workers, PYTHONPATH=str(packages))
        started.release()

    def take_steps(self, count: int, seconds: float = 0) -> None:
        """Returns just after a step has begun its backward pass."""
        timers, start = self.shared.ranks[0], time.monotonic()
        wanted = timers.steps + count
        while timers.steps < wanted or timers.last_step < start + seconds:
            if self.trial.process.poll() is not None or time.monotonic() > start + trial.PATIENCE_S:
                raise runner.BrokenCase(f"it takes no steps: {self.trial.errors.read_text()[-600:]!r}")
            time.sleep(0.01)

    def time_steps(self, seconds: float) -> tuple[int, float]:
        """How many whole steps it takes in at least that time, and how long they last."""
        timers = self.shared.ranks[0]
        steps, start = timers.steps, timers.last_step
        self.take_steps(1, seconds)
        return timers.steps - steps, timers.last_step - start

    def phase_seconds(self) -> Counter[str]:
        seconds: Counter[str] = Counter()
        for timers in self.shared.ranks[: self.planted.ranks]:
            seconds.update(dict(zip(meter.PHASES, timers.seconds)))
            seconds[meter.PHASES[timers.phase]] += time.monotonic() - timers.since
        return seconds

    def set_cost(self, seconds_per_visit: float) -> None:
        self.shared.seconds_per_visit = seconds_per_visit
        self.take_steps(1 + PREFETCHED_BATCHES * self.shared.in_worker)

    def slow_down(self, share: float) -> None:
        self.take_steps(2 * PREFETCHED_BATCHES)
        earlier_visits = self.shared.visits
        steps, seconds = self.time_steps(1)
        # A worker holds training up only once it needs more than a step's time for a batch.
        behind_worker = self.shared.in_worker and share >= LEAST_GAIN
        self.set_cost(seconds * (1 if behind_worker else share) / (1 - share) / (self.shared.visits - earlier_visits))

    def gain(self) -> float:
        """The share of its time that it saves without the slowdown."""
        turns: dict[tuple[float, float], list[tuple[int, float]]] = {
            (0, HEALTHY_TURN_S): [],
            (self.shared.seconds_per_visit, SLOW_TURN_S): [],
        }
        for cost, seconds in list(turns) * TURNS:
            self.set_cost(cost)
            turns[cost, seconds].append(self.time_steps(seconds))
        healthy, slow = (sum(s for _, s in timed) / sum(steps for steps, _ in timed) for timed in turns.values())
        return 1 - healthy / slow


def record(job: Job, torchbpf: str) -> tuple[Json, dict[str, float]]:
    """The report, and each phase's share by the job's own timers meanwhile."""
    command = [torchbpf, "slow", "--pid", str(job.trial.process.pid), "--duration", f"{RECORD_S}s", "--format", "json"]
    command += ["-o", str(job.trial.aside / "recording.json")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tracer:
        assert tracer.stderr
        if not any("recording for" in line for line in tracer.stderr):
            raise runner.BrokenCase(f"slow ended with {tracer.wait()} before it recorded")
        before = job.phase_seconds()
        time.sleep(RECORD_S)
        spent = job.phase_seconds() - before
        report = json.loads(tracer.communicate()[0])
    return report, {phase: spent[phase] / spent.total() for phase in meter.PHASES}


def lines_of_peer(job: Job, python: str) -> list[int]:
    """The program's lines by py-spy's samples, each counted for its innermost one. A launcher's wait is left out."""
    samples = job.trial.aside / "py-spy.folded"
    command = [str(Path(python).with_name("py-spy")), "record", "--idle", "--subprocesses", "--format", "raw"]
    command += ["--duration", str(PEER_S), "--pid", str(job.trial.process.pid), "-o", str(samples)]
    subprocess.run(command, capture_output=True, check=True)
    counts: Counter[int] = Counter()
    for stack in samples.read_text().splitlines():
        own = re.findall(rf"(\S+) \({job.trial.script.name}:(\d+)\)", stack.replace(";", " "))
        if own and own[-1][0] != "<module>":
            counts[int(own[-1][1])] += int(stack.rpartition(" ")[2])
    return [line for line, _ in counts.most_common()]


def judge(run: Run, planted: Slowdown, report: Json, phases: dict[str, float], gain: float, peer: list[int]) -> Result:
    def is_planted(entry: Json) -> bool:
        location = entry.get("location") or {}
        return (Path(location.get("file", "")).stem, location.get("line")) == (planted.program, planted.line)

    if "phases" not in report:
        raise runner.BrokenCase(f"slow shows no step: {report['findings']} {report['gaps']}")
    healthy = run.sort == "steady"
    naming = [one for one in report["findings"] if not healthy and any(map(is_planted, one["culprits"]))]
    errors = {phase: abs(share - phases.get(phase, 0)) for phase, share in report["phases"].items()}
    worst = max(errors, key=errors.__getitem__)
    return Result(
        name_of(run),
        healthy,
        str(planted),
        found=bool(naming) or any(map(is_planted, report["lines"][:FIRST_LINES])),
        found_by_peer=planted.line in peer[:FIRST_LINES],
        other_findings=tuple(one["summary"] for one in report["findings"] if one not in naming),
        worst_phase=worst,
        phase_error=errors[worst],
        gain=None if healthy else gain,
        lost_share=sum(one["lost_share"] for one in naming) if naming else None,
    )


def try_slowdown(settings: Settings, run: Run, draw: int) -> Result | None:
    """None if the line costs too little, which is decided without torchbpf."""
    healthy, generator = run.sort == "steady", run.generator(f"draw {draw}")
    planted = slowdowns.plant(program_of(run), generator)
    with trial.prepared(planted.program, settings.python) as started:
        job = Job(started, planted)
        job.slow_down(generator.uniform(*HEALTHY_SHARES if healthy else SHARES))
        report, phases = record(job, settings.torchbpf)
        gain = 0 if healthy else job.gain()
        if not healthy and gain < LEAST_GAIN:
            return None
        peer = [] if healthy else lines_of_peer(job, settings.python)
        result = judge(run, planted, report, phases, gain, peer)
        if result.flaws:
            folder = settings.output / result.name
            folder.mkdir(parents=True, exist_ok=True)
            for path in (started.script, started.errors, started.aside / "recording.json"):
                shutil.copy(path, folder)
            (folder / "result.txt").write_text(f"{result}\nits own timers: {phases}\n")
        return result


def score_run(settings: Settings, run: Run) -> Result:
    try:
        for draw in range(MOST_DRAWS):
            if result := try_slowdown(settings, run, draw):
                return result
        raise runner.BrokenCase(f"none of {MOST_DRAWS} slowdowns cost a fifth of the time")
    except (runner.BrokenCase, subprocess.CalledProcessError) as error:
        return Result(name_of(run), run.sort == "steady", str(error), scored=False)


def score_all(settings: Settings, chosen: list[Run]) -> Iterator[Result]:
    """One at a time, as a second job would be a real cause of slowness."""
    for _, result in parallel.run_each(functools.partial(score_run, settings), chosen, lambda _: True, jobs=1):
        yield result


def summary(results: list[Result]) -> str:
    slowed, healthy = ([result for result in results if result.healthy == wanted] for wanted in (False, True))
    scored = [result for result in results if result.scored]
    named = [result for result in slowed if result.lost_share is not None]

    def within(errors: list[float], bound: float) -> str:
        return f"{sum(error <= bound for error in errors)} of {len(errors)}, at worst {max(errors, default=0):.3f}"

    rows = {
        "line found by slow": f"{sum(result.found for result in slowed)} of {len(slowed)}",
        "line found by py-spy record": f"{sum(result.found_by_peer for result in slowed)} of {len(slowed)}",
        "line is a finding's culprit": f"{len(named)} of {len(slowed)}",
        "a finding names another line": f"{sum(bool(result.other_findings) for result in slowed)} of {len(slowed)}",
        "healthy runs with a finding": f"{sum(bool(result.other_findings) for result in healthy)} of {len(healthy)}",
        f"all phases within {MOST_PHASE_ERROR}": within([result.phase_error for result in scored], MOST_PHASE_ERROR),
        f"lost_share within {MOST_GAIN_ERROR}": within([result.gain_error for result in named], MOST_GAIN_ERROR),
        "not scored": str(len(results) - len(scored)),
    }
    flawed = [str(result) for result in results if result.flaws]
    return "\n".join([*(f"{name:32}{value}" for name, value in rows.items()), *[""] * bool(flawed), *flawed])
