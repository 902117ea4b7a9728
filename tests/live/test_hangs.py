"""Every case of tests/hangs/cases, attached late and from the start."""

import sys

import pytest
import runner
import score
from support import CASES, PYTHON, TORCHBPF


def each_run():
    for case in sorted(path for path in CASES.iterdir() if path.suffix in (".py", ".cc")):
        marks = [pytest.mark.torch] if "torch" in runner.header(case) else []
        marks += [pytest.mark.python] if case.suffix == ".py" else []
        for variant, mode in runner.runs(case):
            yield pytest.param(case, variant, mode, id="-".join(filter(None, (case.stem, variant, mode))), marks=marks)


@pytest.mark.parametrize(("case", "variant", "mode"), list(each_run()))
def test_case(case, variant, mode):
    if not runner.applies(case, PYTHON):
        assert sys.executable != PYTHON, "the default environment must run every case: run tools/setup --tests"
        pytest.skip("the case needs more than this environment of the matrix has")
    score.judge(case, PYTHON, TORCHBPF, mode, variant)
