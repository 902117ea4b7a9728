"""Builds the stand-ins of tests/gpu against the real headers that came with an interpreter's PyTorch."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "gpu"
HEADERS = ("cuda_runtime_api.h", "crt/host_defines.h", "nccl.h")


@functools.cache
def include_flags(python: str | None = None) -> list[str]:
    """Empty if that interpreter lacks one of NVIDIA's headers."""
    code = "import sysconfig; print(sysconfig.get_path('platlib'))"
    packages = subprocess.check_output([python, "-c", code], text=True) if python else sysconfig.get_path("platlib")
    folders = sorted(Path(packages.strip()).glob("nvidia/*/include"))
    if not all(any((folder / header).exists() for folder in folders) for header in HEADERS):
        return []
    return [f"-I{SOURCES}", *(f"-isystem{folder}" for folder in folders)]


@functools.cache
def libraries(python: str | None = None, stripped: bool = False) -> list[str]:
    """NCCL's, then CUDA's. NCCL's has no SONAME, so that the real one still loads and provides what it lacks."""
    flags = ["-std=c++20", "-O1", "-fPIC", "-shared", "-Wall", "-Wextra", "-Werror", *include_flags(python)]
    text = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]*"))) + repr(flags).encode()
    folder = Path(tempfile.gettempdir(), f"torchbpf-cases-{os.getuid()}", hashlib.sha256(text).hexdigest()[:12])
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    (folder / "stripped").mkdir(parents=True, exist_ok=True)
    cuda, nccl, bare = folder / "libcuda.so.1", folder / "libnccl.so.2", folder / "stripped/libnccl.so.2"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test may be building them.
        if not bare.exists():
            subprocess.run(["g++", *flags, SOURCES / "cuda.cc", "-Wl,-soname,libcuda.so.1", "-o", cuda], check=True)
            subprocess.run(["g++", *flags, "-g", SOURCES / "nccl.cc", cuda, "-o", nccl], check=True)
            subprocess.run(["strip", nccl, "-o", bare], check=True)
    return [str(bare if stripped else nccl), str(cuda)]
