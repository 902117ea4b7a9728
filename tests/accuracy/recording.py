"""Records the evidence of many cases at once."""

from __future__ import annotations

import functools
import subprocess
from collections.abc import Iterator

import evidence
import parallel
import runner
import score
from evidence import Evidence
from outcomes import Outcome, Result
from replay import replay

ATTEMPTS = 3


def record_and_score(python: str, torchbpf: str, wanted: Evidence) -> Result | None:
    """None if the Python cannot run the case. A wrong verdict is never tried again: that would select the evidence."""
    if not runner.applies(wanted.case, python):
        return None
    for _ in range(ATTEMPTS):
        try:
            evidence.record(wanted, python, torchbpf)
            return replay(wanted, torchbpf)
        except runner.BrokenCase as error:
            reason = f"the case broke {ATTEMPTS} times: {error}"
        except (score.Wrong, subprocess.SubprocessError) as error:
            reason = str(error)
            break
    healthy = runner.header(wanted.case, wanted.variant, "late")["expect"] == "healthy"
    return Result(wanted.name, Outcome.NOT_SCORED, reason, healthy)


def is_heavy(wanted: Evidence) -> bool:
    return bool({"torch", "needs", "gpu"} & runner.header(wanted.case).keys())


def record_all(wanted: list[Evidence], python: str, torchbpf: str, jobs: int) -> Iterator[Result]:
    if any("torch" in runner.header(one.case) for one in wanted):
        runner.torch_facts(python)  # The processes inherit the answer, which saves each an import of PyTorch.
    task = functools.partial(record_and_score, python, torchbpf)
    for one, result in parallel.run_each(task, sorted(wanted, key=is_heavy), is_heavy, jobs):
        if result:
            yield result
        else:
            print(f"{'skipped':20} {one.name}: this Python cannot run it", flush=True)
