"""The cases of tests/hangs/cases: attached from the start and then late, under the daemon, and without BPF.

The matrix runs them all. Otherwise those of tests/accuracy/samples.py run.
"""

import json
import sys

import pytest
import runner
import samples
import score
from support import PYTHON, TORCHBPF

ALL = samples.whole("cases")


def runs_in(wanted, sample):
    """Each case and variant that has one of the wanted modes, with those modes and its name."""
    for case in runner.cases():
        runs = runner.runs(case)
        for variant in dict(runs):
            modes = " ".join(mode for other, mode in runs if other == variant and mode in wanted)
            name = runner.run_name(case, variant)
            if modes and (ALL or name in sample):
                yield case, variant, modes, name


def require(case):
    if not runner.applies(case, PYTHON):
        optional = sys.executable != PYTHON or "matrix" in runner.header(case)
        assert optional, "the default environment must run this case: run tools/setup --live"
        pytest.skip("the case needs more than this environment of the matrix has")


def each_run():
    for case, variant, modes, name in runs_in(("late", "live"), samples.LIVE):
        marks = [pytest.mark.torch] if "torch" in runner.header(case) else []
        marks += [pytest.mark.python] if case.suffix == ".py" else [pytest.mark.long] if marks else []
        yield pytest.param(case, variant, modes, id=name, marks=marks)


def each_run_in(mode, sample):
    return [pytest.param(case, variant, id=name) for case, variant, _, name in runs_in([mode], sample)]


@pytest.mark.parametrize(("case", "variant", "modes"), list(each_run()))
def test_case(case, variant, modes):
    require(case)
    score.judge(case, PYTHON, TORCHBPF, modes, variant)


@pytest.mark.parametrize(("case", "variant"), each_run_in("daemon", samples.UNDER_THE_DAEMON))
def test_under_the_daemon(case, variant):
    require(case)
    score.judge(case, PYTHON, TORCHBPF, "daemon", variant)


@pytest.mark.parametrize(("case", "variant"), each_run_in("unprivileged", samples.WITHOUT_BPF))
def test_without_capabilities(case, variant):
    require(case)
    score.judge(case, PYTHON, TORCHBPF, "unprivileged", variant)


def cases_with_a_healthy_form():
    cases = [case for case in runner.cases() if '"HEALTHY" in os.environ' in case.read_text()]
    return [case for case in cases if ALL or case.stem in samples.HEALTHY_FORMS]


@pytest.mark.parametrize("case", cases_with_a_healthy_form(), ids=lambda case: case.stem)
def test_healthy_form_raises_no_finding_at_the_default_threshold(start, monkeypatch, case):
    require(case)
    monkeypatch.setenv("HEALTHY", "1")
    with runner.started(case, PYTHON) as job:
        tracer = start.watch(job.process.pid)
        job.release()
        assert job.process.wait() == 0, job.log.read_text()[-2000:]
        tracer.terminate()
        reports = [json.loads(line) for line in iter(tracer.out.next, "")]
    assert [finding["summary"] for report in reports for finding in report["findings"]] == []
