"""The saved evidence of each hang case: a snapshot of its hang, and the marks that state the right answer."""

from __future__ import annotations

import json
import lzma
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import runner
import score

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "tests/data/corpus"


@dataclass(frozen=True)
class Evidence:
    case: Path
    variant: str
    folder: Path = FOLDER

    @property
    def name(self) -> str:
        return runner.run_name(self.case, self.variant)

    @property
    def snapshot(self) -> Path:
        return self.folder / f"{self.name}.json.xz"

    @property
    def marks(self) -> Path:
        return self.folder / f"{self.name}.marks"

    @property
    def required(self) -> bool:
        """Whether the default environment can run the case. Some that are left to the matrix need more than it has."""
        header = runner.header(self.case)
        needs_more = header.get("python", "gil") != "gil" or bool(
            {"vllm", "deepspeed"} & set(header.get("needs", "").split())
        )
        return not ("matrix" in header and needs_more)

    def exists(self) -> bool:
        return self.snapshot.exists() and self.marks.exists()


def of_all_cases(folder: Path = FOLDER) -> list[Evidence]:
    """Snapshots are those of a late attach, so a case that needs history has none."""
    runs = ((case, *run) for case in runner.cases() for run in runner.runs(case))
    return [Evidence(case, variant, folder) for case, variant, mode in runs if mode == "late"]


def without_this_machine(text: str, python: str) -> str:
    """Replaces the host's name, and the paths of the checkout, the Python environments and the compiled cases."""
    places = {ROOT: "/src"}
    for environment in (ROOT / ".venv", Path(python).parents[1]):
        if environment != Path("/usr"):
            places |= {environment: "/venv", environment.resolve(): "/venv"}
    # The longest goes first, because an environment may lie inside the checkout.
    for local in sorted(places, key=lambda path: -len(str(path))):
        text = re.sub(rf"(?<![\w.]){re.escape(str(local))}(?![\w.-])", places[local], text)
    return re.sub(r'"host": ?"[^"]*"', '"host":"node"', re.sub(r"/tmp/torchbpf-[a-z-]+-\d+", "/job", text))


def capture(case: Path, variant: str, python: str, torchbpf: str) -> tuple[str, str]:
    """Runs a case, which needs root. Returns a snapshot of it and its marks, with nothing of this machine in either."""
    with runner.started(case, python, variant) as job:
        job.release()
        job.marks()
        time.sleep(score.SETTLE_S["late"])
        marks = "".join(json.dumps(mark) + "\n" for mark in job.marks())
        slow = case.parent.name == "slow"
        command = ["slow", "--duration", "1s"] if slow else ["dump", "--threshold", f"{score.THRESHOLD_S}s"]
        command = [torchbpf, *command, "--pid", str(job.process.pid), "-o", "-"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=score.TRACER_TIMEOUT_S, check=False)
        if job.process.poll() is not None:
            raise runner.BrokenCase(f"it ended with {job.process.returncode}: {job.log.read_text()[-300:]!r}")
    if result.returncode != 0:
        raise score.Wrong(f"the tracer failed with {result.returncode}: {result.stderr[:300]!r}")
    snapshot = result.stdout.replace(str(job.log.parent), "/job")
    return without_this_machine(snapshot, python), without_this_machine(
        marks.replace(str(job.log.parent), "/job"), python
    )


def record(evidence: Evidence, python: str, torchbpf: str) -> None:
    snapshot, marks = capture(evidence.case, evidence.variant, python, torchbpf)
    evidence.folder.mkdir(parents=True, exist_ok=True)
    evidence.snapshot.write_bytes(lzma.compress(snapshot.encode()))
    evidence.marks.write_text(marks)
