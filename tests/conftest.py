"""These tests run the real program. A test's folder is its tier, and all but the rootless tier fail without root."""

import os
import signal
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import parallel
import pytest
import runner
import support
from hosts import Host

# They share the helpers of the daemon's live tests.
NEED_PROMETHEUS = {"test_prometheus_pages_for_the_hung_job_alone", "test_the_shipped_rules_keep_their_delays"}


def pytest_addoption(parser):
    parser.addoption("--alone", choices=["only", "none"], help="of the tests that may have no other beside them")


def pytest_configure():
    """A script's background job ignores SIGINT, and the jobs that the tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    item.add_marker("system" if item.name in NEED_PROMETHEUS else item.path.parent.name)


def pytest_collection_modifyitems(config, items):
    """Mixes the tests that import PyTorch with those that mostly sleep, and starts the longest first."""
    if which := config.getoption("--alone"):
        items[:] = [item for item in items if bool(item.get_closest_marker("alone")) == (which == "only")]
    items.sort(key=lambda item: (not item.get_closest_marker("long"), zlib.crc32(item.nodeid.encode())))


@pytest.fixture(autouse=True)
def requirements(request):
    if not request.node.get_closest_marker("rootless"):
        assert os.geteuid() == 0, "this test loads BPF programs: run it with tools/test, which uses sudo"
    assert os.access(support.TORCHBPF, os.X_OK), f"{support.TORCHBPF} is missing: run tools/build"


@pytest.fixture(scope="session")
def own_mounts():
    parallel.isolate_mounts()


@pytest.fixture(autouse=True)
def own_shared_memory(request, requirements):
    """A job that is killed leaves its files in /dev/shm. NCCL's take 65 MB of the machine's memory for each rank."""
    if request.node.get_closest_marker("rootless"):
        yield
        return
    request.getfixturevalue("own_mounts")
    subprocess.run(["mount", "-t", "tmpfs", "shm", "/dev/shm"], check=True)
    yield
    subprocess.run(["umount", "--lazy", "/dev/shm"], check=True)


@pytest.fixture
def start(tmp_path, public_folder):
    """Starts processes, and ends them with all their descendants after the test, before the folders go."""
    with support.Processes(tmp_path) as processes:
        yield processes


@pytest.fixture
def recent_torch():
    """Only an environment of the matrix may be too old."""
    if sys.executable != support.PYTHON and not runner.has_torch(support.PYTHON, "2.11"):
        pytest.skip("the job is written for PyTorch 2.11")


@pytest.fixture
def public_folder():
    """One that other users can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def host(start, public_folder):
    start.folder = public_folder
    return Host(start, public_folder)


@pytest.fixture
def cgroups():
    """Makes cgroups of version 2. Ask for it before `start`, so that their processes have gone when they do."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    own = next(line[3:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::"))
    root = Path(next(mount[1] for mount in mounts if mount[2] == "cgroup2") + own, f"torchbpf-{os.getpid()}")

    def make(name):
        (root / name).mkdir(parents=True)
        return root / name

    yield make
    for folder, _, _ in os.walk(root, topdown=False):
        os.rmdir(folder)
