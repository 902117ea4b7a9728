"""Every case of tests/hangs/cases, attached from the start and then late."""

import sys

import pytest
import runner
import score
from support import CASES, PYTHON, TORCHBPF


def each_run():
    for case in sorted(path for path in CASES.iterdir() if path.suffix in (".py", ".cc")):
        marks = [pytest.mark.torch] if "torch" in runner.header(case) else []
        marks += [pytest.mark.python] if case.suffix == ".py" else [pytest.mark.long] if marks else []
        runs = runner.runs(case)
        for variant in dict(runs):
            modes = " ".join(mode for other, mode in runs if other == variant)
            yield pytest.param(case, variant, modes, id="-".join(filter(None, (case.stem, variant))), marks=marks)


@pytest.mark.parametrize(("case", "variant", "modes"), list(each_run()))
def test_case(case, variant, modes):
    if not runner.applies(case, PYTHON):
        assert sys.executable != PYTHON, "the default environment must run every case: run tools/setup --tests"
        pytest.skip("the case needs more than this environment of the matrix has")
    score.judge(case, PYTHON, TORCHBPF, modes, variant)
