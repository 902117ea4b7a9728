"""Runs tools/gpu-check on the stand-in."""

import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import stand_in
from support import PYTHON, ROOT, TORCHBPF

TOOL = ROOT / "tools/gpu-check"
WITHOUT_BPF = ["setpriv", "--bounding-set", "-bpf,-perfmon,-sys_admin"]


def run(start, *options, prefix=()):
    """The outcome of each case, and the folder into which the archive has been unpacked."""
    bundle, python, archive = (start.folder / name for name in ("bundle", "python", "gpu-check.tar"))
    subprocess.run(
        [sys.executable, TOOL, "--prepare", "--build", Path(TORCHBPF).parent, "--bundle", bundle], check=True
    )
    python.write_text(f'#!/bin/sh\nexec {shlex.join([*stand_in.prefix(PYTHON), PYTHON])} "$@"\n')
    python.chmod(0o755)
    command = [*prefix, sys.executable, TOOL, "--bundle", bundle, "--python", python, "--out", start.folder, *options]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    print(printed)
    with tarfile.open(archive) as files:
        files.extractall(start.folder / "unpacked")
    outcomes = {name: outcome for outcome, name in re.findall(r"^(\w+) +(\w+): ", printed, re.MULTILINE)}
    return outcomes, start.folder / "unpacked"


def replayed(unpacked, name):
    command = [unpacked.parent / "bundle/replay", unpacked / name / f"gpu-{name}.xz"]
    return subprocess.check_output(command, text=True)
