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
from catalogue import Program
from drawing import Visit

# For a program to start, on a machine that is busy with others.
PATIENCE_S = 300
POLL_S = 0.1


class Trial:
    """The job's folder holds only its source and its output, and its environment says nothing of the injector."""

    def __init__(self, program: Program, python: str, folder: Path, aside: Path) -> None:
        self.python, self.aside, self.address = python, aside, str(aside / "socket")
        self.script, self.output, self.errors = folder / f"{program.name}.py", folder / "out.log", folder / "err.log"
        self.printed, self.printed_at = 0, time.monotonic()

    def start(self, source: str, steps: int, pause_s: float) -> None:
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
        }
        command = [self.python, str(self.script), str(steps), str(pause_s)]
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

    def quiet_s(self) -> float:
        """For how long the job has printed nothing, as far as the calls of this method have seen."""
        if (size := self.output.stat().st_size) != self.printed:
            self.printed, self.printed_at = size, time.monotonic()
        return time.monotonic() - self.printed_at

    def falls_quiet(self, seconds: float) -> bool:
        """Waits until the job has been alive and printed nothing for that long. False if it ends instead."""
        while self.process.poll() is None:
            if self.quiet_s() >= seconds:
                return True
            time.sleep(POLL_S)
        return False


def has_ended(pid: int, tid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/task/{tid}/stat").read_text().rpartition(")")[2].split()[0] in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return True


@contextlib.contextmanager
def prepared(program: Program, python: str) -> Iterator[Trial]:
    """Afterwards ends every process that this one has started."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as aside, runner.reaping():
        yield Trial(program, python, Path(folder), Path(aside))
