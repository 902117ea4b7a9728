"""One run of a program, with the injector's end of the socket that planted code calls."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import runner
from drawing import Visit

# For a program to start, on a machine that is busy with others.
PATIENCE_S = 300
POLL_S = 0.1
# A thread works if it is runnable at this many polls in a row. One that only wakes now and then is not.
BUSY_POLLS = 5
# Beyond this, threads that work without printing are taken to spin in a wait.
LONGEST_SILENT_WORK_S = 60


class Trial:
    """The job's folder holds only its source and its output, and its environment says nothing of the injector."""

    def __init__(self, program: str, python: str, folder: Path, aside: Path) -> None:
        self.python, self.aside, self.address = python, aside, str(aside / "socket")
        self.script, self.output, self.errors = folder / f"{program}.py", folder / "out.log", folder / "err.log"
        self.printed, self.printed_at, self.busy_at = 0, 0.0, 0.0
        self.working: dict[int, int] = {}

    def start(self, source: str, *arguments: float, **variables: str) -> None:
        """The job is held before its exec until `release`, so a tracer can attach first."""
        self.script.write_text(source)
        environment = {
            "PATH": f"{Path(self.python).parent}:{os.defpath}",
            "HOME": str(self.script.parent),
            "TMPDIR": str(self.script.parent),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            **variables,
        }
        command = [self.python, str(self.script), *map(str, arguments)]
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                ["sh", "-c", 'read -r _; exec "$@" </dev/null', "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                env=environment,
                cwd=self.script.parent,
                start_new_session=True,
                preexec_fn=runner.isolate_network,
            )

    def release(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.printed_at = time.monotonic()

    def run_until(self, strikes: Callable[[Visit], bool]) -> Visit | None:
        """Releases the job and answers its calls until the fault strikes. None if the job ends first."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(self.address)
            listener.listen(64)
            self.release()
            deadline = time.monotonic() + PATIENCE_S
            while self.process.poll() is None:
                if time.monotonic() > deadline:
                    raise runner.BrokenCase(f"it hangs without a fault: {self.errors.read_text()[-300:]!r}")
                if not select.select([listener], [], [], POLL_S)[0]:
                    continue
                with listener.accept()[0] as link:
                    # A program may end a process of its own in the middle of a call.
                    if not (message := link.recv(4096)):
                        continue
                    place, pid, tid, rank, task = json.loads(message)
                    visit = Visit(place, pid, tid, rank, task, pid == self.process.pid)
                    if strikes(visit):
                        os.unlink(self.address)
                        link.send(b"1")
                        self.printed_at = time.monotonic()
                        return visit
                    with contextlib.suppress(BrokenPipeError):
                        link.send(b"0")
        return None

    def note_activity(self, spinner: int | None) -> None:
        if (size := self.output.stat().st_size) != self.printed:
            self.printed, self.printed_at = size, time.monotonic()
        pids = [self.process.pid, *runner.descendants(self.process.pid)]
        working = [tid for pid in pids for tid in threads(pid) if tid != spinner and state(pid, tid) in "RD"]
        self.working = {tid: self.working.get(tid, 0) + 1 for tid in working}
        if any(polls >= BUSY_POLLS for polls in self.working.values()):
            self.busy_at = time.monotonic()

    def falls_quiet(self, seconds: float, spinner: int | None) -> bool:
        """Waits until the job has been alive for that long without printing or working. False if it ends instead.

        On a loaded machine a job can take many seconds to exit, and print nothing meanwhile. What the thread `spinner`
        does is not work.
        """
        while self.process.poll() is None:
            self.note_activity(spinner)
            now = time.monotonic()
            if now - max(self.printed_at, self.busy_at) >= seconds or now - self.printed_at >= LONGEST_SILENT_WORK_S:
                return True
            time.sleep(POLL_S)
        return False


def threads(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except (FileNotFoundError, ProcessLookupError):
        return []


def state(pid: int, tid: int) -> str:
    """The kernel's letter for it."""
    try:
        return Path(f"/proc/{pid}/task/{tid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def has_ended(pid: int, tid: int) -> bool:
    return state(pid, tid) in "ZX"


@contextlib.contextmanager
def prepared(program: str, python: str) -> Iterator[Trial]:
    """Afterwards ends every process that this one has started."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as aside, runner.reaping():
        yield Trial(program, python, Path(folder), Path(aside))
