"""Live tests run the real binary against real processes. They need root, and fail without it."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "hangs"))

import support  # noqa: E402


@pytest.fixture(autouse=True, scope="session")
def requirements():
    assert os.geteuid() == 0, "the live tests load BPF programs: run them with tools/test, which uses sudo"
    assert os.access(support.TORCHBPF, os.X_OK), f"{support.TORCHBPF} is missing: run tools/build"


@pytest.fixture
def start(tmp_path):
    """Starts processes, and ends them with all their descendants after the test."""
    with support.Processes(tmp_path) as processes:
        yield processes


@pytest.fixture
def public_folder():
    """One that other users can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
