"""The helper's side: it leaves the caller's family, does one task, and ends when the caller is done or dead."""

from __future__ import annotations

import contextlib
import importlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from subprocess import PIPE
from typing import NoReturn

from ._channel import Channel
from ._errors import Error
from ._processes import Process

CHECK_CALLER_MS = 250
VERDICTS = (0, 1, 3)


class Helper:
    def __init__(self, caller: Process, channel: Channel) -> None:
        self.caller, self.channel = caller, channel
        self._programs: set[subprocess.Popen[bytes]] = set()
        self._ending = threading.Lock()

    def lines(self, arguments: list[str], given: bytes = b"") -> Iterator[bytes]:
        """Runs the program, and gives its output as it comes."""
        from ._program import find_program

        command = [find_program(), *arguments]
        with self._ending:
            program = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
            self._programs.add(program)
        assert program.stdin and program.stdout and program.stderr
        last_message = deque([b""], maxlen=1)
        listener = threading.Thread(target=last_message.extend, args=(program.stderr,), daemon=True)
        listener.start()
        # The program reads all its input before it writes, unless it fails.
        with contextlib.suppress(BrokenPipeError), program.stdin:
            program.stdin.write(given)
        with program:
            yield from program.stdout
            listener.join()
        self._programs.discard(program)
        if program.returncode < 0:
            raise Error(f"the program was ended by signal {-program.returncode}")
        if program.returncode not in VERDICTS:
            raise Error(last_message[0].decode(errors="replace").removeprefix("torchbpf: ").strip())

    def stop_programs(self) -> None:
        for program in list(self._programs):
            program.kill()
            program.wait()

    def say(self, text: str) -> None:
        """On the caller's standard error."""
        with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
            stream.write(text.encode(errors="replace"))

    def end(self) -> NoReturn:
        self._ending.acquire()
        self.stop_programs()
        os._exit(0)

    def end_with_caller(self) -> NoReturn:
        closed = select.poll()
        closed.register(self.channel.connection, select.POLLRDHUP)
        # The caller's forks hold its end open too.
        while not closed.poll(CHECK_CALLER_MS) and self.caller.is_alive():
            pass
        self.end()


def main() -> None:
    caller = Process.find(int(sys.argv[2]))
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("torchbpf-helper")  # By this name, the program leaves it out of the job.
    if os.fork() != 0:
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the caller ignores it, the program's status would be lost.
    channel = Channel(socket.socket(fileno=0))
    if caller is None:
        return channel.send(error="/proc belongs to another PID namespace, or is not mounted. Mount it first.")
    helper = Helper(caller, channel)
    threading.Thread(target=helper.end_with_caller, daemon=True).start()
    try:
        channel.send(pid=os.getpid())
        request = channel.receive() or {}
        importlib.import_module(f"torchbpf.{request['task']}").serve(helper, **request["arguments"])
    except Exception as error:
        with contextlib.suppress(OSError):
            channel.send(error=str(error) if isinstance(error, Error) else f"cannot run torchbpf: {error!r}")
    helper.end()


def serve(helper: Helper, command: list[str], snapshot_command: list[str] | None = None) -> None:
    """Passes on the command's reports. If there is a second command, the first reads the snapshot that it takes."""
    snapshot = b"".join(helper.lines(snapshot_command)) if snapshot_command else b""
    for line in helper.lines(command, snapshot):
        helper.channel.send(report=line.decode(), snapshot=snapshot.decode("latin-1"))
    helper.channel.send(report=None)
