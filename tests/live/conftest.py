"""Live tests run the real binary against real processes. They need root, and fail without it."""

import os
import sys
import tempfile
import zlib
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "hangs"))

import support  # noqa: E402


def pytest_collection_modifyitems(items):
    """Mixes the tests that import PyTorch with those that mostly sleep, and starts the longest first."""
    items.sort(key=lambda item: (not item.get_closest_marker("long"), zlib.crc32(item.nodeid.encode())))


@pytest.fixture(autouse=True, scope="session")
def requirements():
    assert os.geteuid() == 0, "the live tests load BPF programs: run them with tools/test, which uses sudo"
    assert os.access(support.TORCHBPF, os.X_OK), f"{support.TORCHBPF} is missing: run tools/build"


@pytest.fixture
def start(tmp_path, public_folder):
    """Starts processes, and ends them with all their descendants after the test, before the folders go."""
    with support.Processes(tmp_path) as processes:
        yield processes


@pytest.fixture
def public_folder():
    """One that other users can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
