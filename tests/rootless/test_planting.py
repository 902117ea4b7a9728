"""That the injector plants the fault that it claims to, and scores reports by the rules of docs/accuracy.md."""

import ast
import random
import textwrap
from dataclasses import replace

import blame
import drawing
import injection
import planting
import pytest
from catalogue import FOLDER, PROGRAMS
from drawing import Visit
from outcomes import Outcome
from planting import Kind

SOURCE = textwrap.dedent("""
    def main():
        for step in range(2):
            dist.all_reduce(step)
            dist.barrier()
            with lock:
                pipe.send(step)
""")
LOOP, REDUCE, BARRIER, LOCK, SEND = range(5)
STEP = ["all_reduce", "barrier", "acquire", "send", "release"]


class Recorder:
    """Stands for every object of the program, and notes the methods that are called."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        return lambda *_: self.calls.append(name)

    def __enter__(self):
        self.acquire()

    def __exit__(self, *_):
        self.release()


def calls_of(source, check=None):
    recorder = Recorder()
    names = dict.fromkeys(("dist", "lock", "pipe"), recorder)
    exec(source, names)
    names["check"] = check or names["check"]
    names["main"]()
    return recorder.calls


def at_second_visit():
    answers = iter([False, True])
    return lambda _: next(answers)


@pytest.mark.parametrize(
    ("kind", "place", "second_step"),
    [
        (Kind.SKIPS, REDUCE, STEP[1:]),
        (Kind.REPEATS, REDUCE, ["all_reduce", *STEP]),
        (Kind.REORDERS, REDUCE, ["barrier", "all_reduce", *STEP[2:]]),
        (Kind.KEEPS_LOCK, LOCK, [*STEP, "acquire"]),
        (Kind.GOES_SILENT, SEND, ["all_reduce", "barrier", "acquire", "release"]),
    ],
)
def test_a_fault_changes_one_pass_and_nothing_once_the_socket_is_gone(tmp_path, kind, place, second_step):
    source = planting.plant(SOURCE, kind, place, str(tmp_path / "gone")).source
    assert calls_of(source, at_second_visit()) == STEP + second_step
    assert calls_of(source) == STEP * 2


def test_the_truth_has_the_line_of_the_fault():
    planted = planting.plant(SOURCE, Kind.RAISES, BARRIER, "")
    with pytest.raises(ValueError, match="invalid value") as raised:
        calls_of(planted.source, at_second_visit())
    assert (planted.function, list(planted.lines)) == ("main", [raised.traceback[-1].lineno + 1])


def test_a_fault_is_refused_where_it_does_not_fit():
    with pytest.raises(ValueError, match="no place"):
        planting.plant(SOURCE, Kind.REORDERS, BARRIER, "")


def test_a_survey_reports_each_statement_as_it_runs():
    visited = []
    assert calls_of(planting.surveyed(SOURCE, ""), visited.append) == STEP * 2
    assert visited == [LOOP, *[REDUCE, BARRIER, LOCK, SEND] * 2]


def test_the_catalogue_has_every_program():
    assert sorted(program.name for program in PROGRAMS) == sorted(path.stem for path in FOLDER.glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_program_takes_every_fault_and_is_as_the_catalogue_says(program):
    places = list(planting.places(ast.parse(program.source)))
    for kind in Kind:
        for index in [index for index, place in enumerate(places) if planting.fits(kind, place)][::5]:
            compile(planting.plant(program.source, kind, index, "").source, program.name, "exec")
    functions = {place.function.name for place in places}
    assert "check" not in functions
    assert ("import torch" in program.source) == program.torch
    for text, suppliers in program.idle_at.items():
        assert text in ast.unparse(ast.parse(program.source))
        assert set(suppliers) <= functions


def test_faults_are_drawn_only_where_a_thread_that_can_suffer_them_came():
    leader, worker = Visit(REDUCE, 1, 1, None, None, True), Visit(SEND, 1, 2, None, None, True)
    survey = [leader, worker, worker, worker]
    assert not {Kind.KILLED, Kind.SKIPS, Kind.KEEPS_LOCK} & set(drawing.possible_kinds(SOURCE, survey))
    drawn = {drawing.draw(Kind.SPINS, SOURCE, survey, random.Random(seed)) for seed in range(50)}
    assert {(fault.place, fault.visit) for fault in drawn} == {(SEND, 1), (SEND, 2), (SEND, 3)}


def test_a_run_depends_on_its_seed_and_number_alone():
    def names(seed, faults):
        return [(run.name, run.from_start) for run in injection.runs(seed, "fault", faults)]

    assert names(1, 20) == names(1, 50)[:20] != names(2, 20)


QUEUES = next(program for program in PROGRAMS if program.name == "process_queues")
RANKS = next(program for program in PROGRAMS if program.name == "collectives")
MAIN, WORKER, SIBLING = 10, 11, 12


def truth_of(program, kind, function, ended=False, errors=""):
    places = list(planting.places(ast.parse(program.source)))
    index = next(n for n, place in enumerate(places) if place.function.name == function and planting.fits(kind, place))
    culprit = Visit(index, WORKER, WORKER, None, None, False)
    planted = planting.plant(program.source, kind, index, "")
    return blame.Truth(program, planted, kind, culprit, MAIN, ended, ended, errors)


def report(truth, kind, culprits):
    """`culprits` has, for each pid, some text of the line that it is at, or None if it is gone."""
    entries = []
    for pid, text in culprits.items():
        line = text and next(n for n, line in enumerate(truth.planted.source.splitlines(), 1) if text in line)
        location = text and {"file": f"/job/{truth.program.name}.py", "line": line}
        entries.append(
            {"pid": pid, "tid": pid, "rank": None, "gone": not text, "name": f"P{pid}", "location": location}
        )
    findings = [{"kind": kind, "summary": "", "culprits": entries}] if culprits else []
    return {"findings": findings, "progress": {"state": "still"}}


SLEEPS = truth_of(QUEUES, Kind.SLEEPS, "evaluate")
KILLED = truth_of(QUEUES, Kind.KILLED, "evaluate", ended=True)
DROPS = truth_of(QUEUES, Kind.GOES_SILENT, "work")
SKIPS = truth_of(RANKS, Kind.SKIPS, "cluster")


@pytest.mark.parametrize(
    ("truth", "kind", "culprits", "outcome"),
    [
        (SLEEPS, "stall", {WORKER: "sleep(3600)"}, Outcome.RIGHT),
        (SLEEPS, "stall", {WORKER: "loss = evaluate"}, Outcome.INEXACT),
        (SLEEPS, "abandoned", {WORKER: None}, Outcome.INEXACT),
        (SLEEPS, "deadlock", {WORKER: "sleep(3600)", MAIN: "results.get"}, Outcome.INEXACT),
        (SLEEPS, "stall", {MAIN: "results.get"}, Outcome.STOPS_SHORT),
        (SLEEPS, "stall", {SIBLING: "tasks.get"}, Outcome.BLAMES_INNOCENT),
        (SLEEPS, "stall", {WORKER: "sleep(3600)", SIBLING: "tasks.get"}, Outcome.BLAMES_INNOCENT),
        (SLEEPS, "stall", {}, Outcome.SILENT),
        (KILLED, "abandoned", {WORKER: None}, Outcome.RIGHT),
        (KILLED, "abandoned", {SIBLING: None}, Outcome.BLAMES_INNOCENT),
        (replace(KILLED, errors=f"Process P{SIBLING}:\n"), "abandoned", {SIBLING: None}, Outcome.STOPS_SHORT),
        (KILLED, "deadlock", {MAIN: "results.get", SIBLING: "tasks.get"}, Outcome.BLAMES_INNOCENT),
        (DROPS, "deadlock", {MAIN: "results.get", WORKER: "tasks.get", SIBLING: "tasks.get"}, Outcome.RIGHT),
        (SKIPS, "mismatch", {WORKER: "all_reduce"}, Outcome.RIGHT),
        (SKIPS, "mismatch", {WORKER: "all_reduce", 13: "all_gather", 14: "barrier"}, Outcome.RIGHT),
        (SKIPS, "mismatch", {WORKER: "all_reduce", 13: "broadcast", 14: "broadcast"}, Outcome.INEXACT),
        (SKIPS, "mismatch", {13: "broadcast"}, Outcome.STOPS_SHORT),
    ],
)
def test_outcomes(truth, kind, culprits, outcome):
    assert blame.judge([], [report(truth, kind, culprits)], truth)[0] == outcome


def test_every_report_counts():
    right, short = report(SLEEPS, "stall", {WORKER: "sleep(3600)"}), report(SLEEPS, "stall", {MAIN: "results.get"})
    unfair = report(SLEEPS, "stall", {SIBLING: "tasks.get"})
    assert blame.judge([], [short, right], SLEEPS)[0] == Outcome.RIGHT
    assert blame.judge([], [right, short], SLEEPS)[0] == Outcome.STOPS_SHORT
    assert blame.judge([], [unfair, right], SLEEPS)[0] == Outcome.BLAMES_INNOCENT
    assert blame.judge([short], [right], SLEEPS)[0] == Outcome.FALSE_ALARM
