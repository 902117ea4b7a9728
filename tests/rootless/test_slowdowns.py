"""That the injector plants the slowdown that it claims to, and scores `slow` by the rules of docs/accuracy.md."""

import ast
import random
from dataclasses import replace

import pytest
import slow_scores
import slowdowns
from injection import Run

PLANTED = slowdowns.plant(next(iter(slowdowns.PROGRAMS)), random.Random(0))
HERE, ELSEWHERE = (
    {"location": {"file": f"/job/{PLANTED.program}.py", "line": line}} for line in (PLANTED.line, PLANTED.line + 1)
)


@pytest.mark.parametrize("program", slowdowns.PROGRAMS)
def test_every_kind_is_planted_on_the_line_that_the_truth_has(program):
    planted = [slowdowns.plant(program, random.Random(seed)) for seed in range(150)]
    assert {one.kind for one in planted} == set(slowdowns.KINDS)
    for one in planted:
        compile(one.source, program, "exec")
        assert one.source.splitlines()[one.line - 1].strip().startswith("while slowdown.due(): ")


@pytest.mark.parametrize("program", slowdowns.PROGRAMS)
def test_no_variable_of_a_program_hides_one_that_a_planted_line_needs(program):
    nodes = list(ast.walk(ast.parse((slowdowns.FOLDER / f"{program}.py").read_text())))
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for kind in slowdowns.KINDS:
        assert not own & set(compile(kind.statement, kind.name, "eval").co_names)


def finding(culprit, lost_share):
    return {"summary": "a summary", "culprits": [culprit], "lost_share": lost_share}


@pytest.mark.parametrize(
    ("sort", "report", "flaws"),
    [
        ("slowdown", {"lines": [ELSEWHERE, ELSEWHERE, HERE]}, []),
        ("slowdown", {"lines": [ELSEWHERE, ELSEWHERE, ELSEWHERE, HERE]}, ["line missed"]),
        ("slowdown", {"findings": [finding(HERE, 0.45)]}, []),
        ("slowdown", {"findings": [finding(HERE, 0.35)]}, ["lost_share off"]),
        ("slowdown", {"findings": [finding(ELSEWHERE, 0.5)], "lines": [HERE]}, ["other finding"]),
        ("steady", {}, []),
        ("steady", {"findings": [finding(HERE, 0.5)]}, ["false alarm"]),
        ("steady", {"phases": {"forward": 0.94, "gpu": 0.06}}, ["phase off"]),
    ],
)
def test_flaws(sort, report, flaws):
    report = {"findings": [], "lines": [], "phases": {"forward": 1.0}} | report
    result = slow_scores.judge(Run(1, 0, sort), PLANTED, report, {"forward": 1.0}, gain=0.5, peer=[])
    assert result.flaws == flaws
    assert replace(result, scored=False).flaws[0] == "not scored"
