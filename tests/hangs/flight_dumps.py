"""Has real PyTorch write the Flight Recorder's dumps."""

import os
import subprocess
from pathlib import Path

import runner
import stand_in

JOB = runner.HERE.parent / "workloads/flight_recorder_job.py"


def write(python: str, backend: str, trouble: str, folder: Path) -> "subprocess.Popen[bytes]":
    folder.mkdir(exist_ok=True)
    command = [*(stand_in.prefix(python) if backend == "nccl" else []), python, str(JOB), backend, trouble, str(folder)]
    env = os.environ | {"PYTHONPATH": str(runner.HERE), "PYTHONDONTWRITEBYTECODE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(command, env=env, preexec_fn=runner.isolate_network)
