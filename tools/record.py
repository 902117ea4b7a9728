#!/usr/bin/env python3
"""Rewrites the expected report beside each recording in tests/data/recordings. Review the diff.

usage: tools/record.py [NAME=PREFIX...]

Each NAME is first recorded anew, which needs root. PREFIX is an environment that has bin/python, and NAME says what is
in it: python-3.12, torch-2.6, or torch-current. BUILD in the environment names a folder other than build.
A PyTorch whose own NCCL is older than 2.27 needs another in TORCHBPF_TEST_NCCL.
"""

import lzma
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REPLAY = ROOT / os.environ.get("BUILD", "build") / "tests/replay"
RECORDINGS = ROOT / "tests/data/recordings"
ENVIRONMENT, TESTS = Path("/opt/env"), Path("/opt/tests")
TORCH_CASES = [
    "dist_reduce_on_rank0_only.py",
    "dist_straggler_in_dataloader.py",
    "autograd_worker_stuck_in_node.py",
    "gpu_reduce_on_rank0.py",
]
# Two inspections are too few to time the stripped case's spinning ranks. It is kept for what they read of its
# communicators.
NATIVE_CASES = ["nccl_reduce_on_rank0.cc", "nccl_stripped_straggler.cc", "native_static_init_guard.cc"]


def cases_of(name: str) -> list[Path]:
    if name.startswith("python-"):
        return [
            TESTS / f"replay/python_{job}.py" for job in ["waits", "awaits", "values"] + ["pauses"] * name.endswith("t")
        ]
    return [TESTS / "hangs/cases" / case for case in TORCH_CASES + (NATIVE_CASES if name == "torch-current" else [])]


def record_in_namespaces(name: str, prefix: str) -> None:
    """The job gets fixed paths, a host name and an environment, so that nothing of this machine is recorded."""
    subprocess.run(["mount", "-t", "tmpfs", "none", "/opt"], check=True)
    for source, place in ((prefix, ENVIRONMENT), (ROOT / "tests", TESTS), (ROOT / ".venv", TESTS.parent / ".venv")):
        subprocess.run(["mount", "--bind", "-o", "X-mount.mkdir", source, place], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)
    socket.sethostname("node")
    os.chdir(TESTS)
    nccl = os.environ.get("TORCHBPF_TEST_NCCL", "")
    os.environ.clear()
    os.environ.update(PATH="/usr/bin:/bin", TMPDIR="/mnt", LANG="C.UTF-8")
    if nccl:
        os.environ["TORCHBPF_TEST_NCCL"] = shutil.copy(nccl, "/mnt")
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(TESTS / "hangs"))
    import runner

    for case in cases_of(name):
        with runner.started(case, str(ENVIRONMENT / "bin/python"), runner.runs(case)[0][0]) as job:
            job.release()
            job.marks()
            time.sleep(4)
            recording = subprocess.check_output([REPLAY, "--record", str(job.process.pid)])
        (RECORDINGS / f"{name}-{case.stem}.xz").write_bytes(lzma.compress(recording))


if __name__ == "__main__":
    if not all("=" in argument for argument in sys.argv[1:]):
        sys.exit(__doc__)
    if os.getpid() == 1:
        record_in_namespaces(*sys.argv[1].split("=", 1))
        sys.exit()
    subprocess.run(["cmake", "--build", REPLAY.parents[1], "--target", "replay"], check=True)
    for argument in sys.argv[1:]:
        namespaces = ["unshare", "--mount", "--uts", "--cgroup", "--pid", "--fork", "--mount-proc"]
        subprocess.run([*namespaces, sys.executable, __file__, argument], check=True)
    for path in RECORDINGS.glob("*.xz"):
        path.with_suffix(".txt").write_bytes(subprocess.check_output([REPLAY, path]))
