"""The caller's side of a helper: a small Python process that runs the program, and is not the caller's child."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator

from ._channel import Channel, Message
from ._errors import Error

STARTS_WITHIN_S = 60
ENDS_WITHIN_S = 5
# Without a rank's other variables, the helper cannot be taken for that rank.
PASSED_ON = ("TORCHBPF_", "PATH", "TZ", "LANG", "LC_", "LD_LIBRARY_PATH", "PYTHONHOME", "SUDO_")
START = "import sys; sys.path[:] = *sys.path[1:], sys.argv[1]; from torchbpf._helper import main; main()"
PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:
        raise Error("torchbpf's helper process has ended. Check that nothing kills it, and try again.") from error


class Link:
    """`task` names a module of this package, whose `serve` runs in the helper with `arguments`."""

    def __init__(self, task: str, *, prints: bool = False, **arguments: object) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise Error("this program has no Python to start torchbpf's helper with. Use the torchbpf command.")
        self._owner, self._adopted = os.getpid(), 0
        try:
            ours, theirs = socket.socketpair()
            self._channel = Channel(ours)
            with theirs:
                starter = subprocess.Popen(
                    [sys.executable, "-B", "-S", "-c", START, PACKAGES, str(self._owner)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=None if prints else subprocess.DEVNULL,
                    env={name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)},
                    start_new_session=True,
                )
        except OSError as error:
            raise Error(f"cannot start torchbpf's helper process: {error}") from error
        try:
            self._greet(starter)
            self.send(task=task, arguments=arguments)
        except BaseException:
            self.close()
            raise

    def _greet(self, starter: subprocess.Popen[bytes]) -> None:
        try:
            helper = self.receive(STARTS_WITHIN_S)["pid"]
        finally:
            starter.kill()  # It has only to exit, unless it never got as far as its fork.
            starter.wait()
        # The first process of a container gets every orphan as its child.
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, helper, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            self._adopted = helper

    @property
    def inherited(self) -> bool:
        """Whether this process has only forked from the one that the helper serves."""
        return os.getpid() != self._owner

    def send(self, **message: object) -> None:
        with _failures():
            self._channel.send(**message)

    def receive(self, seconds: float | None = None) -> Message:
        with _failures():
            message = self._channel.receive(seconds)
        if message is None:
            raise Error(f"torchbpf has not answered in {seconds} s. Run 'torchbpf doctor' to see why.")
        if "error" in message:
            raise Error(message["error"])
        return message

    def close(self) -> None:
        """Returns when the helper and the program have ended."""
        with self._channel.connection as connection, contextlib.suppress(OSError):
            if self.inherited:
                return
            connection.shutdown(socket.SHUT_WR)
            try:
                while self._channel.receive(ENDS_WITHIN_S) is not None:
                    pass
            except ConnectionError:
                if self._adopted:
                    os.waitpid(self._adopted, 0)
