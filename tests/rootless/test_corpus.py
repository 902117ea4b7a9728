"""That each hang case states its whole answer, and that the scorer holds a report to it."""

import json
import re
import sys

import pytest
import runner
import score
from support import ROOT, torchbpf

KINDS = {"deadlock", "abandoned", "mismatch", "stall"}
STATES = {"moving", "idle", "still"}
PINS = {"certainty": "proven", "advice": "SAME ORDER"}


def faults_of(case):
    runs, faults = runner.runs(case), set()
    faults |= {f"no run is {only}" for _, only, _ in runner.header_lines(case) if only not in sum(runs, ("",))}
    if not re.fullmatch(r"gil|free-threaded|3\.\d+", runner.header(case).get("python", "gil")):
        faults.add("python is unknown")
    if any(key == "progress" and value not in STATES for key, _, value in runner.header_lines(case)):
        faults.add("progress is unknown")
    for variant, mode in runs:
        header = runner.header(case, variant, mode)
        if header.get("expect") in ("healthy", "shown"):
            continue
        for key, allowed in (("expect", KINDS), ("certainty", {"proven", "inferred"})):
            values = set(header.get(key, "").split())
            if not values or values - allowed:
                faults.add(f"{key} is missing or unknown")
            elif len(values) > 1 and "why" not in header:
                faults.add(f"{key} has two values, and no why")
        if "advice" not in header:
            faults.add("advice is missing")
        elif header["advice"] == "any" and "why" not in header:
            faults.add("advice is any, and no why")
    return faults


def test_every_hang_pins_its_kind_certainty_and_advice():
    assert len(runner.cases()) > 100
    assert {case.name: faults for case in runner.cases() if (faults := faults_of(case))} == {}


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ("expect: stall; advice: none", "certainty is missing or unknown"),
        ("expect: stall; certainty in live: proven; advice: none", "certainty is missing or unknown"),
        ("expect: stall; certainty: proven", "advice is missing"),
        ("expect: stall deadlock; certainty: proven; advice: none", "expect has two values, and no why"),
        ("expect: stall; certainty: proven; advice: any", "advice is any, and no why"),
        ("expect: stall; certainty: proven; advice: none; advice in liev: any", "no run is liev"),
        ("expect: healthy; python: nogil", "python is unknown"),
        ("expect: healthy; progress: stuck", "progress is unknown"),
    ],
)
def test_a_loose_header_is_refused(tmp_path, lines, fault):
    (case := tmp_path / "case.py").write_text("".join(f"# {line}\n" for line in lines.split("; ")))
    assert faults_of(case) == {fault}


def test_a_variants_line_goes_before_a_modes_and_that_before_a_plain_one(tmp_path):
    (case := tmp_path / "case.py").write_text("# advice in tcp: a\n# advice in late: b\n# advice: c\n")
    runs = [("tcp", "late"), ("unix", "late"), ("unix", "live"), ("", "")]
    assert [runner.header(case, *run)["advice"] for run in runs] == ["a", "b", "c", "c"]


def test_a_case_applies_only_to_the_python_that_it_asks_for(tmp_path):
    def applies(wanted):
        (case := tmp_path / "case.py").write_text(f"# python: {wanted}\n")
        return runner.applies(case, sys.executable)

    minor = sys.version_info.minor
    assert (applies("3.9"), applies(f"3.{minor}"), applies(f"3.{minor + 1}")) == (True, True, False)
    assert applies("free-threaded") == ("t" in sys.abiflags) != applies("gil")


@pytest.fixture(scope="module")
def report():
    return json.loads(torchbpf("analyze", "--format", "json", ROOT / "tests/data/v1/native_two_mutexes.json").stdout)


def check(report, header, case="native_two_mutexes.cc"):
    marks = [{"role": "culprit", "tid": culprit["tid"]} for culprit in report["findings"][0]["culprits"]]
    score.check(runner.HERE / case, {"expect": "deadlock"} | PINS | header, [report], marks, 1)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ({}, {"expect": "stall"}, "kind deadlock"),
        ({}, {"certainty": "inferred"}, "certainty proven"),
        ({}, {"advice": "re-entrant"}, "advice"),
        ({"advice": "any"}, {"advice": "none"}, "advice"),
        ({}, {"advice": "same order | and more"}, "advice"),
        ({"progress": "still"}, {"progress": "moving"}, "progress still"),
        ({"says": "EACH OTHER"}, {"says": "fork"}, "does not say"),
        ({"never": "fork"}, {"never": "EACH OTHER"}, "misleads"),
    ],
)
def test_the_scorer_checks_each_line(report, right, wrong, complaint):
    check(report, right)
    with pytest.raises(score.Wrong, match=complaint):
        check(report, wrong)


def test_a_bystander_in_any_report_fails_the_case_but_for_a_stall_of_start_up(report):
    finding = report["findings"][0]
    marks = [{"role": "culprit", "tid": culprit["tid"]} for culprit in finding["culprits"]]

    def check_after(earlier):
        score.check(runner.HERE / "case.cc", {"expect": "deadlock"} | PINS, [earlier, report], marks, 1)

    def blaming(tid, kind):
        return report | {"findings": [finding | {"kind": kind, "culprits": [{"pid": 1, "tid": tid}]}]}

    check_after(blaming(marks[0]["tid"], "stall"))
    check_after(score.without_stalls(blaming(1, "stall")))
    for unfair in (blaming(1, "stall"), score.without_stalls(blaming(1, "deadlock"))):
        with pytest.raises(score.Wrong, match="bystander in an earlier report"):
            check_after(unfair)


def test_a_shown_thread_must_be_at_a_line_of_the_case(report):
    check(report, {"expect": "shown"})
    with pytest.raises(score.Wrong, match="not shown"):
        check(report, {"expect": "shown"}, "another.cc")
