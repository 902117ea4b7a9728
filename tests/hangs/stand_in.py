"""Builds the stand-ins of tests/gpu for the NCCL and the headers that came with an interpreter's PyTorch."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests/gpu"
HEADERS = ("cuda_runtime_api.h", "crt/host_defines.h", "nccl.h")
DRIVER = ["cuda.cc", "driver_threads.cc", "nccl_kernel.cc", "nccl_runtime.cc", "virtual_memory.cc"]


@functools.cache
def nvidia_packages(python: str | None = None) -> list[Path]:
    code = "import sys; print(*sys.path, sep='\\n')"
    paths = subprocess.check_output([python, "-c", code], text=True).splitlines() if python else sys.path
    return sorted({folder for path in paths for folder in Path(path).glob("nvidia/*")})


def include_flags(python: str | None = None) -> list[str]:
    """Empty if that interpreter lacks one of NVIDIA's headers."""
    folders = [package / "include" for package in nvidia_packages(python)]
    if not all(any((folder / header).exists() for folder in folders) for header in HEADERS):
        return []
    return [f"-I{SOURCES}", *(f"-isystem{folder}" for folder in folders if folder.exists())]


def own_nccl(python: str | None = None) -> Path:
    return next(package / "lib/libnccl.so.2" for package in nvidia_packages(python) if package.name == "nccl")


def real_nccl(python: str | None = None) -> Path:
    """TORCHBPF_TEST_NCCL names another than PyTorch's own."""
    return Path(os.environ.get("TORCHBPF_TEST_NCCL") or own_nccl(python))


@functools.cache
def built(python: str | None) -> Path:
    flags = ["-std=c++20", "-O1", "-fPIC", "-shared", "-Wall", "-Wextra", "-Werror", *include_flags(python)]
    nccl = real_nccl(python)
    text = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.*")))
    text += repr((flags, nccl, nccl.stat().st_mtime)).encode()
    folder = Path(tempfile.gettempdir(), f"torchbpf-cases-{os.getuid()}", hashlib.sha256(text).hexdigest()[:12])
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(exist_ok=True)
    recipes = {
        "libcuda.so.threads": ["driver_threads.cc", "-DSTART_WHEN_LOADED"],
        "libnvidia-ml.so.1": ["nvml.cc"],
        "libcuda.so.1": [*DRIVER, folder / "layout.cc"],
    }
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test may be building them.
        if not (folder / "done").exists():
            layout = subprocess.check_output([ROOT / ".venv/bin/python", SOURCES / "nccl_layout.py", nccl])
            (folder / "layout.cc").write_bytes(layout)
            for name, recipe in recipes.items():
                command = ["g++", *flags, *recipe, f"-Wl,-soname,{name}", "-o", folder / name]
                subprocess.run(command, check=True, cwd=SOURCES)
            subprocess.run(["strip", nccl, "-o", folder / "libnccl.so.2"], check=True)
            (folder / "done").touch()
    return folder


def libraries(python: str | None = None, stripped: bool = False) -> list[str]:
    """The real NCCL, then the stand-ins for CUDA and NVML."""
    nccl = built(python) / "libnccl.so.2" if stripped else real_nccl(python)
    return [str(path) for path in (nccl, built(python) / "libcuda.so.1", built(python) / "libnvidia-ml.so.1")]


def prefix(python: str | None = None, stripped: bool = False, inner: Sequence[str] = ()) -> list[str]:
    """Runs an interpreter on the stand-in. PyTorch loads its NCCL by its path, so another has to be mounted there."""
    (nccl, *stand_ins), own = libraries(python, stripped), str(own_nccl(python))
    mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', nccl, own]
    return [*mount * (nccl != own), *inner, "env", "LD_PRELOAD=" + ":".join([own, *stand_ins])]


def driver_threads() -> str:
    """A library that only starts the driver's threads, in any process into which it is preloaded."""
    return str(built(None) / "libcuda.so.threads")
