"""Builds the stand-ins of tests/gpu against the real headers that came with an interpreter's PyTorch."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "gpu"
HEADERS = ("cuda_runtime_api.h", "crt/host_defines.h", "nccl.h")


@functools.cache
def include_flags(python: str | None = None) -> list[str]:
    """Empty if that interpreter lacks one of NVIDIA's headers."""
    code = "import sys; print(*sys.path, sep='\\n')"
    paths = subprocess.check_output([python, "-c", code], text=True).splitlines() if python else sys.path
    folders = sorted({folder for path in paths for folder in Path(path).glob("nvidia/*/include")})
    if not all(any((folder / header).exists() for folder in folders) for header in HEADERS):
        return []
    return [f"-I{SOURCES}", *(f"-isystem{folder}" for folder in folders)]


@functools.cache
def built(python: str | None) -> Path:
    """NCCL's library has no SONAME, so that the real one still loads and provides what it lacks."""
    flags = ["-std=c++20", "-O1", "-fPIC", "-shared", "-Wall", "-Wextra", "-Werror", *include_flags(python)]
    text = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]*"))) + repr(flags).encode()
    folder = Path(tempfile.gettempdir(), f"torchbpf-cases-{os.getuid()}", hashlib.sha256(text).hexdigest()[:12])
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    (folder / "stripped").mkdir(parents=True, exist_ok=True)
    cuda, nccl, bare = folder / "libcuda.so.1", folder / "libnccl.so.2", folder / "stripped/libnccl.so.2"
    recipes = {
        folder / "libcuda.so.threads": ["driver_threads.cc", "-DSTART_WHEN_LOADED"],
        cuda: ["cuda.cc", "driver_threads.cc", "-Wl,-soname,libcuda.so.1"],
        nccl: ["-g", "nccl.cc", "nccl_comm.cc", str(cuda)],
    }
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another test may be building them.
        if not bare.exists():
            for library, recipe in recipes.items():
                subprocess.run(["g++", *flags, *recipe, "-o", library], check=True, cwd=SOURCES)
            subprocess.run(["strip", nccl, "-o", bare], check=True)
    return folder


def libraries(python: str | None = None, stripped: bool = False) -> list[str]:
    """NCCL's, then CUDA's."""
    return [str(built(python) / name) for name in ("stripped/" * stripped + "libnccl.so.2", "libcuda.so.1")]


def driver_threads() -> str:
    """A library that only starts the driver's threads, in any process into which it is preloaded."""
    return str(built(None) / "libcuda.so.threads")
