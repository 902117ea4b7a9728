"""Every case of tests/hangs/cases, attached from the start and then late, and under the daemon."""

import json
import re
import sys

import pytest
import runner
import score
from support import PYTHON, TORCHBPF


def each_run():
    for case in runner.cases():
        if "matrix" in runner.header(case) and sys.executable == PYTHON:
            continue
        marks = [pytest.mark.torch] if "torch" in runner.header(case) else []
        marks += [pytest.mark.python] if case.suffix == ".py" else [pytest.mark.long] if marks else []
        runs = runner.runs(case)
        for variant in dict(runs):
            modes = " ".join(mode for other, mode in runs if other == variant and mode not in runner.LATE_MODES)
            yield pytest.param(case, variant, modes, id="-".join(filter(None, (case.stem, variant))), marks=marks)


@pytest.mark.parametrize(("case", "variant", "modes"), list(each_run()))
def test_case(case, variant, modes):
    if not runner.applies(case, PYTHON):
        assert sys.executable != PYTHON, "the default environment must run every case: run tools/setup --live"
        pytest.skip("the case needs more than this environment of the matrix has")
    score.judge(case, PYTHON, TORCHBPF, modes, variant)


def each_run_under_the_daemon():
    """The matrix has them all. Otherwise there are those that need tracing or NCCL's proxy, and one in twenty."""
    for number, case in enumerate(runner.cases()):
        usual = "matrix" not in runner.header(case) and (
            number % 20 == 0 or re.search("polls_|stale_|stops_delivering", case.stem)
        )
        for variant, mode in runner.runs(case):
            if mode == "daemon" and (usual or sys.executable != PYTHON):
                yield pytest.param(case, variant, id="-".join(filter(None, (case.stem, variant))))


@pytest.mark.parametrize(("case", "variant"), list(each_run_under_the_daemon()))
def test_under_the_daemon(case, variant):
    if not runner.applies(case, PYTHON):
        assert sys.executable != PYTHON, "the default environment must run every case: run tools/setup --live"
        pytest.skip("the case needs more than this environment of the matrix has")
    score.judge(case, PYTHON, TORCHBPF, "daemon", variant)


# One of each thing that is found another way without BPF: thread pointers, joins, pipes, sockets, running stacks.
USUAL_WITHOUT_BPF = {
    "dist_reduce_on_rank0_only",
    "native_call_once",
    "native_mutex_over_fork",
    "native_two_mutexes",
    "nccl_reduce_on_rank0",
    "process_both_send_first",
    "process_decoder_stderr_unread",
    "process_flock_order",
    "process_polls_flock",
    "python_gil_held_by_spin",
    "healthy_slow_readers",
}


def each_run_without_bpf():
    """The matrix has them all."""
    for case in runner.cases():
        usual = "matrix" not in runner.header(case) and case.stem in USUAL_WITHOUT_BPF
        for variant, mode in runner.runs(case):
            if mode == "unprivileged" and (usual or sys.executable != PYTHON):
                yield pytest.param(case, variant, id="-".join(filter(None, (case.stem, variant))))


@pytest.mark.parametrize(("case", "variant"), list(each_run_without_bpf()))
def test_without_capabilities(case, variant):
    if not runner.applies(case, PYTHON):
        assert sys.executable != PYTHON, "the default environment must run every case: run tools/setup --live"
        pytest.skip("the case needs more than this environment of the matrix has")
    score.judge(case, PYTHON, TORCHBPF, "unprivileged", variant)


HEALTHY_FORMS = [case for case in runner.cases() if '"HEALTHY" in os.environ' in case.read_text()]


# Each runs for well over the default threshold, so most are left to the matrix.
@pytest.mark.parametrize(
    "case", HEALTHY_FORMS if sys.executable != PYTHON else HEALTHY_FORMS[-1:], ids=lambda c: c.stem
)
def test_healthy_form_raises_no_finding_at_the_default_threshold(start, monkeypatch, case):
    if not runner.applies(case, PYTHON):
        pytest.skip("the case needs more than this environment of the matrix has")
    monkeypatch.setenv("HEALTHY", "1")
    with runner.started(case, PYTHON) as job:
        tracer = start.watch(job.process.pid)
        job.release()
        assert job.process.wait() == 0, job.log.read_text()[-2000:]
        tracer.terminate()
        reports = [json.loads(line) for line in iter(tracer.out.next, "")]
    assert [finding["summary"] for report in reports for finding in report["findings"]] == []
