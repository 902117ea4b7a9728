"""That a verdict depends neither on the user's names, nor on an enclosing `except`, nor on where packages lie."""

import json
import os

import evidence
import pytest
import runner
import samples
import score
import transformations
from support import PYTHON, TORCHBPF, torchbpf


def each_transformed_run():
    for saved in evidence.of_all_cases():
        if saved.name in samples.TRANSFORMED or (samples.whole("transformations") and saved.required):
            for name, transformed in transformations.of_case(saved.case).items():
                yield pytest.param(saved, transformed, id=f"{saved.name}-{name}")


@pytest.mark.parametrize(("saved", "transformed"), list(each_transformed_run()))
def test_the_verdict_stays(tmp_path, monkeypatch, saved, transformed):
    """The case's header states its verdict. Its progress is that of its saved evidence, unless it states that too."""
    assert saved.exists(), "the case has no evidence: run sudo tools/accuracy --record"
    state = json.loads(torchbpf("analyze", "--format", "json", saved.snapshot).stdout)["progress"]["state"]
    state = runner.header(saved.case, saved.variant, "late").get("progress", state)
    (case := tmp_path / "project" / transformed.file_name).parent.mkdir()
    case.write_text(f"{transformed.source}# progress: {state}\n")
    if transformed.moves_packages:
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, transformations.link_packages(PYTHON, tmp_path))))
    score.judge(case, PYTHON, TORCHBPF, "late", saved.variant)
