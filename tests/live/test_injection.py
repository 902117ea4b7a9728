"""That tools/accuracy runs jobs: it plants faults, and it records evidence. These runs are no measure of accuracy."""

import json
import lzma
import re
import subprocess
import sys

import claims
import divergence
import injection
import planting
import pytest
import snapshot_files
import trial
from catalogue import PROGRAMS
from support import PYTHON, ROOT, TORCHBPF


def accuracy(*arguments, torchbpf=TORCHBPF):
    command = [sys.executable, ROOT / "tools/accuracy", "--torchbpf", torchbpf, "--python", PYTHON, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_planted_faults_are_found_and_a_healthy_run_raises_no_alarm(tmp_path):
    result = accuracy("--inject", "1", "-k", "fault-0(01|12|17)|healthy-000", "--output", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^right +3 +100.0% +1 +100.0%$", result.stdout, re.MULTILINE), result.stdout
    assert "calm machine: 1, of which 1 outlasted the threshold" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_run_that_is_not_right_is_kept_and_its_snapshot_has_no_trace_of_the_injector(tmp_path):
    patient = tmp_path / "patient"
    patient.write_text(f'#!/bin/sh\nexec {TORCHBPF} "$@" --ignore "*"\n')
    patient.chmod(0o755)
    result = accuracy("--inject", "1", "-k", "fault-012", "--output", tmp_path, torchbpf=patient)
    assert (result.returncode, result.stdout.split()[0]) == (1, "silent"), result.stdout + result.stderr
    (kept,) = tmp_path.glob("fault-012-*")
    assert "time.sleep(3600)" in (kept / "subprocess_filter.py").read_text()
    assert json.loads((kept / "reports.jsonl").read_text())["findings"] == []
    snapshot = (kept / "snapshot.json").read_text()
    functions = {frame.get("function") for frame in snapshot_files.load(snapshot)["frames"]}
    assert "score_lines" in functions and "check" not in functions
    assert not re.search("inject|planted|/socket\\b(?!\\.)", snapshot)


def test_recorded_evidence_is_right_and_names_no_path_of_this_machine(tmp_path):
    result = accuracy("--record", "-k", "^lock_order_python$", "--evidence", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    snapshot = lzma.decompress((tmp_path / "lock_order_python.json.xz").read_bytes()).decode()
    for text in (snapshot, (tmp_path / "lock_order_python.marks").read_text()):
        assert "/src/tests/hangs/cases/lock_order_python.py" in text
        assert f'"{ROOT}/' not in text


@pytest.mark.parametrize(
    ("then", "spins", "hangs"),
    [
        ("time.sleep(600)", False, True),
        ("while True: pass", True, True),
        ("while time.process_time() < 2.5: pass", False, False),
        ("for _ in range(25): print(); time.sleep(0.1)", False, False),
    ],
)
def test_a_job_hangs_only_if_it_neither_prints_nor_works(then, spins, hangs):
    with trial.prepared(PROGRAMS[0].name, PYTHON) as job:
        job.start(planting.surveyed(f"import time\ndef main():\n    exec({then!r})\nmain()", job.address), 1, 0)
        visit = job.run_until(lambda _: True)
        assert job.falls_quiet(2, visit.tid if spins else None) == hangs


@pytest.mark.alone
@pytest.mark.torch
def test_slow_and_its_peer_find_a_planted_slowdown(tmp_path):
    """How near the shares come to the job's own timers is for a calm machine to measure."""
    result = accuracy("--inject", "1", "--slowdowns", "2", "-k", "slowdown-001", "--output", tmp_path)
    for finder in ("slow", "py-spy record"):
        assert re.search(f"line found by {finder} +1 of 1", result.stdout), result.stdout + result.stderr


@pytest.mark.torch
def test_why_names_a_planted_difference(tmp_path):
    result = accuracy("--inject", "1", "--differences", "1", "--output", tmp_path)
    assert result.stdout.split()[:2] == ["right", "difference-000-averaged_gradients:"], result.stdout + result.stderr
    assert result.returncode == 0, result.stdout


@pytest.mark.torch
def test_a_planted_difference_hangs_and_its_ranks_tell_the_truth():
    run = injection.Run(1, 0, "difference")
    planted = divergence.plant(run, injection.survey(PYTHON, run.program), draw=0)
    (name,), (loop,), (odd,) = planted.names & set(re.findall(r"(\w+) = ", planted.source)), planted.lines, planted.odd
    usual = [rank for rank in range(planted.ranks) if rank != odd]
    with trial.prepared(run.program.name, PYTHON) as job:
        location = {"file": str(job.script), "line": loop, "function": "train_one_epoch"}
        why = [
            {"kind": kind, "name": name, "location": location, "values": [{"text": text, "ranks": ranks}]}
            for ranks in (usual, [odd])
            for kind, text in [("loop", "in"), ("loop", "8"), ("loop", "0 left"), ("value", "8")]
        ]
        divergence.start(job, planted)
        job.release()
        assert job.falls_quiet(3, None)
        first = divergence.ask(job, planted.ranks, claims.questions(why))
        truth = claims.Truth(first, divergence.retrace(job, planted, why, first))
        assert [claims.check(entry, truth)[0].value for entry in why] == ["true"] * 4 + ["false"] * 4
