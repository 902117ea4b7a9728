"""That every case is right on its saved evidence, and that tools/accuracy tells the outcomes apart."""

import json
import lzma
import subprocess
import sys

import evidence
import pytest
import replay
from outcomes import Outcome
from support import CASES, ROOT, TORCHBPF, torchbpf

DEADLOCK = ROOT / "tests/data/v1/native_two_mutexes.json"
IDLE = ROOT / "tests/data/v1/healthy_idle_server.json"


def accuracy(*arguments):
    command = [sys.executable, ROOT / "tools/accuracy", "--torchbpf", TORCHBPF, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_every_case_has_evidence_and_is_right_on_it():
    result = accuracy()
    assert result.returncode == 0, result.stdout + result.stderr


def test_no_evidence_is_left_of_a_case_that_is_gone():
    wanted = {path for one in evidence.of_all_cases() for path in (one.snapshot, one.marks)}
    assert set(evidence.FOLDER.glob("*")) - wanted == set()


def saved(folder, case, snapshot, roles):
    """Evidence in which the two threads of the saved deadlock have these roles."""
    report = json.loads(torchbpf("analyze", "--format", "json", DEADLOCK).stdout)
    marks = [{"role": role, "tid": entry["tid"]} for role, entry in zip(roles, report["findings"][0]["culprits"])]
    one = evidence.Evidence(CASES / case, "", folder)
    one.snapshot.write_bytes(lzma.compress(snapshot.read_bytes()))
    one.marks.write_text("".join(json.dumps(mark) + "\n" for mark in marks))
    return one


@pytest.mark.parametrize(
    ("case", "snapshot", "roles", "outcome"),
    [
        ("native_two_mutexes.cc", DEADLOCK, ["culprit", "culprit"], Outcome.RIGHT),
        ("native_owner_exited.cc", DEADLOCK, ["culprit", "culprit"], Outcome.INEXACT),
        ("native_two_mutexes.cc", DEADLOCK, ["culprit", "waiter"], Outcome.INEXACT),
        ("native_two_mutexes.cc", DEADLOCK, ["waiter", "waiter"], Outcome.STOPS_SHORT),
        ("native_two_mutexes.cc", DEADLOCK, ["culprit"], Outcome.BLAMES_INNOCENT),
        ("native_two_mutexes.cc", IDLE, ["culprit", "culprit"], Outcome.SILENT),
        ("healthy_idle_server.py", DEADLOCK, [], Outcome.FALSE_ALARM),
        ("native_two_mutexes.cc", ROOT / "README.md", [], Outcome.NOT_SCORED),
    ],
)
def test_outcomes(tmp_path, case, snapshot, roles, outcome):
    assert replay.replay(saved(tmp_path, case, snapshot, roles), TORCHBPF).outcome == outcome


def test_a_case_without_evidence_fails_the_run(tmp_path):
    saved(tmp_path, "native_two_mutexes.cc", DEADLOCK, ["culprit", "culprit"])
    assert accuracy("--evidence", tmp_path, "-k", "native_two_mutexes").returncode == 0
    result = accuracy("--evidence", tmp_path, "-k", "native_two_mutexes|native_call_once")
    assert result.returncode == 1
    assert "native_call_once: no evidence" in result.stdout


def test_evidence_names_neither_the_checkout_nor_the_host():
    text = f'"{ROOT}/a.py" "{ROOT}/.venv/b.py" "/opt/env/c.py" "/opt/env2/d.py" "host": "gpu7"'
    neutral = '"/src/a.py" "/venv/b.py" "/venv/c.py" "/opt/env2/d.py" "host":"node"'
    assert evidence.without_this_machine(text, "/opt/env/bin/python") == neutral
