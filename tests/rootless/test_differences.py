"""That the injector plants the difference that it claims to, and checks `why` by the rules of docs/accuracy.md."""

import ast
import functools
import json
import os
import random
import shutil
import subprocess
import sys
import textwrap
import time
import types
from dataclasses import replace

import claims
import differences
import divergence
import explanation
import injection
import planting
import pytest
import sites
import witness
from catalogue import Program
from claims import Truth, Verdict
from differences import Difference, Kind
from drawing import Visit
from explanation import Outcome

SOURCE = textwrap.dedent("""
    import time
    import torch.distributed as dist

    STEPS, RANKS = 6, 3

    def exchange(step):
        dist.all_gather(step)

    def main():
        for step in range(STEPS):
            dist.all_reduce(step)
            exchange(step)
        dist.destroy_process_group()
""")
PROGRAM = Program("job", 0, ranks=1, batch_loops=("job.py: for batch in",))


def survey(visits):
    return [Visit(place, 1, 1, 0, None, False) for place, count in enumerate(visits) for _ in range(count)]


def run_rank(planted, rank, monkeypatch):
    """The collectives that it issues, and the lines that it runs."""
    calls, lines = [], set()
    dist = types.SimpleNamespace(get_rank=lambda: rank, get_world_size=lambda: planted.ranks)
    for name in (*planting.COLLECTIVES, "all_gather_object", "destroy_process_group"):
        setattr(dist, name, lambda *_, name=name: calls.append(name))
    torch = types.SimpleNamespace(distributed=dist, zeros=int, ones=int)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch.distributed", dist)

    def trace(frame, event, _):
        lines.update([frame.f_lineno] * (frame.f_code.co_filename == "job"))
        return trace

    names = {"torch": torch}
    exec(compile(planted.source, "job", "exec"), names)
    sys.settrace(trace)
    try:
        names["main"]()
    finally:
        sys.settrace(None)
    return calls, lines


@pytest.mark.parametrize("kind", Kind)
def test_a_difference_changes_the_collectives_of_the_odd_ranks_alone(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    find = functools.partial(sites.find, PROGRAM, survey([6, 1, 6, 6, 1]), 6)
    drawn = [differences.plant(SOURCE, kind, 2 + seed % 3, find, random.Random(seed)) for seed in range(150)]
    # This tier has no PyTorch.
    drawn = [planted for planted in drawn if "torch.tensor" not in planted.source]
    assert len({planted.source for planted in drawn}) > 80
    for planted in drawn:
        for name, text in planted.files.items():
            (tmp_path / name).write_text(text)
        runs = [run_rank(planted, rank, monkeypatch) for rank in range(planted.ranks)]
        usual = [calls for rank, (calls, _) in enumerate(runs) if rank not in planted.odd]
        if planted.odd:
            assert all(calls == usual[0] for calls in usual), planted.source
            assert all(runs[rank][0] != usual[0] for rank in planted.odd), planted.source
        else:
            assert any(calls != usual[0] for calls in usual), planted.source
        headers = [planted.source.splitlines()[line - 1] for line in planted.lines]
        assert headers and all(header.split()[0] in ("if", "for", "except") for header in headers)
        assert not any("rank" in header.replace("get_rank()", "") for header in headers)
        assert planted.lines <= set.union(*(lines for _, lines in runs))


@pytest.mark.parametrize("program", divergence.DISTRIBUTED, ids=lambda program: program.name)
def test_a_distributed_program_takes_every_kind_of_difference(program):
    places = list(planting.places(ast.parse(program.source)))
    visits = [Visit(n, 1, 1, rank, None, False) for n in range(len(places)) for rank in range(program.ranks)] * 4
    find = functools.partial(sites.find, program, visits, 24)
    assert ("def __len__" in program.source) == bool(program.batch_loops)
    for seed, kind in enumerate(list(Kind) * 8):
        planted = differences.plant(program.source, kind, 4, find, random.Random(seed))
        compile(planted.source, program.name, "exec")
        assert planted.lines or planted.lengths


def test_a_run_depends_on_its_seed_and_number_alone():
    def drawn(seed, count):
        return [
            (run.name, divergence.kind_of(run), run.from_start) for run in injection.runs(seed, "difference", count)
        ]

    assert drawn(1, 20) == drawn(1, 50)[:20] != drawn(2, 20)


# Rank 0 stops in the fifth pass of the loop. Rank 1 passes over one batch, and stops after the loop.
JOB = """\
import enum, os, sys, time, types
class Mode(enum.Enum):
    TRAIN, TEST = range(2)
def stop(rank):
    open(f"stopped-{rank}", "w").close()
    time.sleep(600)
def train(rank, batches, mode):
    loss = float("nan" if rank else 1)
    for batch in batches:
        try:
            1 / batch
        except ZeroDivisionError:
            continue
        if batch < 0:
            continue
        if batch == 5:
            stop(rank)
    shape = (4, 8) if rank else ()
    stop(rank)
for rank, batches in enumerate([[1, 2, 3, 4, 5, 6, 7], [1, 0, 3]]):
    if not (pid := os.fork()):
        sys.modules["torch.distributed"] = types.SimpleNamespace(is_initialized=lambda: True, get_rank=lambda: rank)
        train(rank, batches, Mode(rank))
    print(pid, flush=True)
"""
LOOP, HANDLER, NEGATIVE, FIFTH = 9, 12, 14, 16
ENTRIES = [
    ("value", "len(batches)", "7", "3", Verdict.TRUE),
    ("value", "len(batches)", "3", "7", Verdict.FALSE),
    ("value", "mode", "Mode.TRAIN", "Mode.TEST", Verdict.TRUE),
    ("value", "isfinite(loss)", "True", "False", Verdict.TRUE),
    ("value", "shape", None, "(4, 8)", Verdict.TRUE),
    ("value", "shape", "()", "(4, 8)", Verdict.FALSE),
    ("value", "shape", "not set", "(4, 8)", Verdict.UNCHECKED),
    ("value", "the batch", "5", "3", Verdict.UNCHECKED),
    ("loop", LOOP, "in", "out", Verdict.TRUE),
    ("loop", LOOP, "out", "in", Verdict.FALSE),
    ("loop", LOOP, "5", "out", Verdict.TRUE),
    ("loop", LOOP, "4", "out", Verdict.FALSE),
    ("loop", LOOP, "2 left", "out", Verdict.TRUE),
    ("loop", LOOP, "3 left", "out", Verdict.FALSE),
    ("loop", LOOP, "5", "3", Verdict.FALSE),
    ("branch", FIFTH, "in", "out", Verdict.TRUE),
    ("branch", FIFTH, "in", "in", Verdict.FALSE),
    ("branch", NEGATIVE, "in", "out", Verdict.TRUE),
    ("branch", NEGATIVE, "out", "in", Verdict.FALSE),
    ("branch", 8, "in", "out", Verdict.UNCHECKED),
    ("branch", 19, "out", "in", Verdict.FALSE),
    ("earlier_branch", HANDLER, "no sign", "ran 13", Verdict.TRUE),
    ("earlier_branch", HANDLER, "ran 13", "no sign", Verdict.FALSE),
    ("earlier_branch", NEGATIVE, "ran 16", "no sign", Verdict.FALSE),
    ("history", LOOP, "in", "out", Verdict.UNCHECKED),
]


def entry_of(script, kind, subject, *texts):
    location = {"file": str(script), "line": subject if kind != "value" else 17, "function": "train"}
    values = [{"text": text, "ranks": [rank]} for rank, text in enumerate(texts) if text]
    name = {"name": subject} if kind == "value" else {}
    return {"kind": kind, "text": "", "location": location, "values": values, **name}


def wait_for(*paths):
    deadline = time.monotonic() + 60
    while not all(path.exists() for path in paths):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The script, and what its ranks say through the witness."""
    folder = tmp_path_factory.mktemp("job")
    script, answers = folder / "job.py", [folder / f"rank-{rank}.json" for rank in range(2)]
    script.write_text(JOB)
    shutil.copy(witness.__file__, folder / "sitecustomize.py")
    why = [entry_of(script, *row[:-1]) for row in ENTRIES]
    (folder / witness.QUESTIONS).write_text(json.dumps(claims.questions(why)))
    (folder / witness.FILES_TO_TRACE).write_text(json.dumps([str(script)]))
    environment = os.environ | {"PYTHONPATH": str(folder)}
    with subprocess.Popen([sys.executable, script], cwd=folder, env=environment, stdout=subprocess.PIPE) as parent:
        pids = [int(parent.stdout.readline()) for _ in answers]
    try:
        wait_for(folder / "stopped-0", folder / "stopped-1")
        for pid in pids:
            assert len(os.listdir(f"/proc/{pid}/task")) == 1
            os.kill(pid, witness.SIGNAL)
        wait_for(*answers)
    finally:
        for pid in pids:
            os.kill(pid, 9)
    ranks = {rank: json.loads(path.read_text()) for rank, path in enumerate(answers)}
    return script, Truth(ranks, ranks)


@pytest.mark.parametrize("row", ENTRIES, ids=str)
def test_an_entry_is_checked_against_the_ranks(job, row):
    script, truth = job
    assert claims.check(entry_of(script, *row[:-1]), truth)[0] == row[-1]


def test_what_was_not_seen_is_unchecked(job):
    script, truth = job
    for entry, known in [
        (entry_of(script, "earlier_branch", HANDLER, "no sign", "ran 13"), Truth(truth.ranks)),
        (entry_of(script, "loop", LOOP, "5", "out"), Truth(truth.ranks)),
        (entry_of(script, "value", "len(batches)", "7", "3"), Truth({0: truth.ranks[0]})),
    ]:
        assert claims.check(entry, known)[0] == Verdict.UNCHECKED


PLANTED = Difference("", {}, 2, frozenset([1]), frozenset([HANDLER]), frozenset(["loss"]), "shape", (), "")


def judged(truth, why, planted=PLANTED):
    report = {"findings": [] if why is None else [{"why": why, "culprits": []}]}
    return explanation.judge("run", Kind.FLAG, report, PROGRAM, planted, truth)


def test_outcomes(job):
    script, truth = job
    entry = functools.partial(entry_of, script)
    handler, loop = entry("earlier_branch", HANDLER, "no sign", "ran 13"), entry("loop", LOOP, "in", "out")
    length = entry("value", "len(batches)", "7", "3")
    for why, outcome in [
        ([loop, length, handler], Outcome.RIGHT),
        ([loop, length, loop, handler], Outcome.MISSED),
        ([{"kind": "paths", "text": f"They part at job.py:{HANDLER}"}], Outcome.RIGHT),
        ([{"kind": "paths", "text": f"They part at job.py:{HANDLER}0 and other_job.py:{HANDLER}"}], Outcome.MISSED),
        ([entry("value", "isfinite(loss)", "True", "False")], Outcome.RIGHT),
        ([entry("value", "isfinite(loss)", "True", None)], Outcome.MISSED),
        ([entry("value", "isfinite(loss)", "False", "True")], Outcome.MISSED),
        ([], Outcome.MISSED),
        (None, Outcome.NO_FINDING),
    ]:
        assert judged(truth, why).outcome == outcome, why
    dataset = replace(PLANTED, lines=frozenset(), lengths=((7, 3),))
    assert [judged(truth, [one], dataset).outcome for one in (loop, length)] == [Outcome.RIGHT] * 2
    assert judged(truth, [length], replace(dataset, lengths=((7, 4),))).outcome == Outcome.MISSED
    assert judged(truth, [length], replace(PLANTED, counter="batches")).by_counter


def test_a_false_entry_is_a_flaw_wherever_it_stands(job):
    script, truth = job
    right = entry_of(script, "earlier_branch", HANDLER, "no sign", "ran 13")
    results = [judged(truth, [right] * 3 + [entry_of(script, "loop", LOOP, "out", "in")] * n) for n in (0, 1)]
    assert [(result.outcome, result.flawless) for result in results] == [(Outcome.RIGHT, True), (Outcome.RIGHT, False)]
    rows = {line[:26].strip(): line[26:].split() for line in explanation.summary(results).splitlines()}
    assert (rows["right"], rows["false entries"]) == (list("02002"), list("01001"))


@pytest.mark.parametrize(
    ("lines", "blamed", "unfair"),
    [((1, 1, 2), 2, False), ((1, 1, 2), 0, True), ((1, 3, 2), 0, False), ((1, 2), 0, False), ((1, 2), 9, True)],
)
def test_a_bystander_is_no_rank_or_one_of_a_majority_that_agrees(lines, blamed, unfair):
    ranks = {rank: {"pid": rank, "frames": [{"file": "", "line": line}]} for rank, line in enumerate(lines)}
    planted = replace(PLANTED, ranks=len(lines), odd=frozenset([len(lines) - 1]))
    report = {"findings": [{"summary": "", "culprits": [{"pid": blamed, "rank": blamed}]}]}
    assert bool(explanation.bystander(report, planted, ranks)) == unfair
