"""Starting workloads and tracers, and accounting for their time."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import queue
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import runner

ROOT = Path(__file__).resolve().parents[2]
TORCHBPF, PYTHON = os.environ.get("TORCHBPF", str(ROOT / "build/torchbpf")), str(ROOT / ".venv/bin/python")
PY_SPY = str(ROOT / ".venv/bin/py-spy")
BASELINE = "aad262c"
SYS_BPF, BPF_ENABLE_STATS, BPF_PROG_TYPE_KPROBE = 321, 32, 2
WORKLOADS = ROOT / "tests/workloads"
# With this loaded, the daemon takes any program for a job.
AS_JOB = {"LD_PRELOAD": str(next(ROOT.glob(".venv/lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2"), ""))}


def row(measure: str, result: str, target: str = "", met: bool | None = None) -> None:
    print(
        f"{measure:62} {result:38} {target:12} {'' if met is None else 'met' if met else 'MISSED'}".rstrip(), flush=True
    )


@functools.cache
def baseline() -> str:
    """The release that the figures are compared with. It is built once, from the repository's history."""
    folder = ROOT / "build-baseline"
    if not (folder / "build/torchbpf").exists():
        folder.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "-c", f"safe.directory={ROOT}", "archive", BASELINE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        subprocess.run([folder / "tools/build"], env=os.environ | {"CI": "true"}, stdout=sys.stderr, check=True)
    return str(folder / "build/torchbpf")


def offcputime() -> str:
    subprocess.run(["bash", "-c", "source tools/common.sh && install_packages libbpf-tools"], cwd=ROOT, check=True)
    return shutil.which("offcputime", path="/usr/sbin:/usr/bin") or "offcputime"


@functools.cache
def compiled(name: str) -> str:
    program = Path(tempfile.mkdtemp(dir="/run"), name)
    subprocess.run(["g++", "-std=c++20", "-O2", "-g", "-pthread", WORKLOADS / f"{name}.cc", "-o", program], check=True)
    return str(program)


def cpu_seconds(pids: list[int]) -> float:
    total = 0
    for path in (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")):
        with contextlib.suppress(OSError):
            total += int(path.read_text().split()[0])
    return total / 1e9


def megabytes(pid: int) -> tuple[float, float]:
    """Anonymous memory, and BPF maps."""
    anonymous = int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
    maps = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            maps.update(
                {
                    number: int(size)
                    for size, number in re.findall(r"memlock:\s*(\d+)\nmap_id:\s*(\d+)", path.read_text())
                }
            )
    return anonymous, sum(maps.values()) / 2**20


@contextlib.contextmanager
def bpf_statistics() -> Iterator[None]:
    """The kernel times BPF programs for as long as this descriptor is open."""
    descriptor = ctypes.CDLL(None).syscall(SYS_BPF, BPF_ENABLE_STATS, ctypes.byref(ctypes.c_uint32(0)), 4)
    try:
        yield
    finally:
        os.close(descriptor)


def iterates(fdinfo: str) -> bool:
    number = re.findall(r"prog_id:\s*(\d+)", fdinfo)[0]
    shown = subprocess.run(["bpftool", "prog", "show", "id", number], capture_output=True, text=True, check=False)
    return bool(re.search(r"name (list_threads|list_files|scan_threads) ", shown.stdout))


def program_seconds(pid: int) -> float:
    """Of all but the iterators, which run in the tracer's own time."""
    details = ""
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            text = path.read_text()
            details += "" if re.search(r"prog_id:\s*(\d+)", text) and iterates(text) else text
    return sum(map(int, re.findall(r"run_time_ns:\s*(\d+)", details))) / 1e9


def uprobe_hits(pid: int) -> int:
    """So far, of the process's programs. The kernel counts them under bpf_statistics()."""
    hits = 0
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            if re.search(rf"prog_type:\s*{BPF_PROG_TYPE_KPROBE}\n", text := path.read_text()):
                hits += int(re.findall(r"run_cnt:\s*(\d+)", text)[0])
    return hits


def margin(values: list[float]) -> float:
    """Half the 95% interval of the mean, for about ten values."""
    return 2.2 * statistics.stdev(values) / math.sqrt(len(values))


def interval(values: list[float]) -> str:
    return f"{statistics.fmean(values):+.1%} ± {margin(values):.1%}"


class Workload:
    def __init__(self, name: str, *arguments: str, job: bool = False) -> None:
        if name in ("transformer", "tiny-ops", "ddp"):
            command = [PYTHON, str(WORKLOADS / "train.py"), name, *arguments]
        elif name in ("straggler", "crowded"):
            command = ["env", f"PYTHONPATH={runner.HERE}", PYTHON, "-B", str(WORKLOADS / f"{name}.py"), *arguments]
        else:
            command = (
                [PYTHON, str(WORKLOADS / "wide_job.py"), *arguments]
                if name == "wide"
                else [compiled("loops"), name, *arguments]
            )
        env = os.environ | (AS_JOB if job else {}) | {"KINETO_LOG_LEVEL": "9"}  # Quiets torch.profiler.
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env)
        self.pid, self.steps, self.printed = self.process.pid, [0.0], threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()
        self.step_ms(2)

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            with self.printed:
                self.steps.append(float(line.split()[1]))
                self.printed.notify_all()

    def step_ms(self, skip: int = 1) -> float:
        """The mean step of a one-second window, after skipping the present one and some more."""
        with self.printed:
            wanted = len(self.steps) + skip
            if not self.printed.wait_for(lambda: len(self.steps) > wanted, timeout=120):
                raise RuntimeError("the workload has stopped")
            return self.steps[wanted]

    def cpu_seconds(self) -> float:
        return cpu_seconds([self.pid, *runner.descendants(self.pid)])


def start_watch(pid: int, *arguments: str, program: str = TORCHBPF) -> subprocess.Popen[str]:
    command = [program, "watch", "--pid", str(pid), "--format", "json", *arguments]
    tracer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert tracer.stdout
    tracer.stdout.readline()
    return tracer


def stop(tracer: subprocess.Popen[str]) -> str:
    tracer.send_signal(signal.SIGINT)
    return tracer.communicate()[1] or ""


class Daemon:
    def __init__(self, folder: str, options: tuple[str, ...], program: str) -> None:
        self.folder = Path(folder)
        command = [program, "daemon", "--state-dir", folder, "--listen", "127.0.0.1:0", *options]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.pid = self.process.pid
        # It would block on a full pipe.
        self.lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=lambda: list(map(self.lines.put, self.process.stderr or ())), daemon=True).start()
        self.url = re.findall(r"http://[^;]+", self.until("serving"))[0]

    def until(self, text: str) -> str:
        while text not in (line := self.lines.get(timeout=300)):
            pass
        return line

    def metric(self, name: str) -> float:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as response:
            return float(re.findall(rf"^torchbpf_{name} (\S+)", response.read().decode(), re.MULTILINE)[0])


@contextlib.contextmanager
def daemon(*options: str, program: str = TORCHBPF) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory() as folder:
        running = Daemon(folder, options, program)
        try:
            yield running
        finally:
            running.process.terminate()
            running.process.wait()
