#!/usr/bin/env python3
"""Rewrites the expected report beside each saved snapshot in tests/data. Review the diff.

usage: tools/snapshots.py [CASE | SNAPSHOT.json]...

Each CASE, a file of tests/hangs/cases or tests/hangs/slow, is first run and saved as a new snapshot, which
needs root. A SNAPSHOT that was taken elsewhere, as by the tests on Arm, is saved too. A saved snapshot is never
replaced: it stands for the files that users have kept.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TORCHBPF = ROOT / "build/torchbpf"
PYTHON = str(ROOT / ".venv/bin/python")
sys.dont_write_bytecode = True
sys.path[:0] = [str(ROOT / "tests/accuracy"), str(ROOT / "tests/hangs")]

import evidence  # noqa: E402
import runner  # noqa: E402


def save(source: Path) -> None:
    if source.suffix == ".json":
        text = evidence.without_this_machine(source.read_text(), PYTHON)
    else:
        text, _ = evidence.capture(source, runner.runs(source)[0][0], PYTHON, str(TORCHBPF))
    snapshot = json.loads(text)
    path = ROOT / f"tests/data/v{snapshot['version']}/{source.stem}.json"
    path.parent.mkdir(exist_ok=True)
    with path.open("x") as file:
        print(json.dumps(snapshot, separators=(",", ":")), file=file)


if __name__ == "__main__":
    if any(argument.startswith("-") for argument in sys.argv[1:]):
        sys.exit(__doc__)
    for argument in sys.argv[1:]:
        save(Path(argument).resolve())
    for saved in [*ROOT.glob("tests/data/v*/*.json"), *filter(Path.is_dir, ROOT.glob("tests/data/hosts/*"))]:
        report = subprocess.run([TORCHBPF, "analyze", saved], stdout=subprocess.PIPE, check=False).stdout
        saved.with_suffix(".txt").write_bytes(re.sub(rb"\n  torchbpf \d.*\n$", b"", report))
