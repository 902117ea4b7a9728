"""Runs torchbpf on a job of the injector, and collects its reports."""

from __future__ import annotations

import json
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import runner
import score
from outcomes import Json

# Many tracers may share a few cores.
TIMEOUT_S = 120
# That of `watch`.
DEFAULT_THRESHOLD_S = 10


def await_output(process: subprocess.Popen[bytes], errors: Path, what: str, has_come: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not has_come():
        if process.poll() is not None or time.monotonic() > deadline:
            raise score.Wrong(f"no {what}: {errors.read_text()[-300:]!r}")
        time.sleep(0.05)


class Tracer:
    def __init__(self, torchbpf: str, pid: int, folder: Path, threshold_s: float | None = score.THRESHOLD_S) -> None:
        self.torchbpf = torchbpf
        self.target = ["--pid", str(pid), *(["--threshold", f"{threshold_s}s"] if threshold_s else [])]
        self.output, self.errors = folder / "reports.jsonl", folder / "torchbpf.log"
        self.snapshot = folder / "snapshot.json"
        self.output.touch()

    def start(self, *options: str) -> None:
        command = [self.torchbpf, "watch", *self.target, "--format", "json", *options]
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.process = subprocess.Popen(command, stdout=output, stderr=errors)

    def reports(self) -> list[Json]:
        return [json.loads(line) for line in self.output.read_text().split("\n")[:-1]]

    def watch(self) -> None:
        """Returns when the probes are armed."""
        self.start()
        await_output(self.process, self.errors, "first report", lambda: bool(self.reports()))

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)

    def finish(self) -> list[Json]:
        status = self.process.wait(TIMEOUT_S)
        if score.tracer_failed(status, self.errors.read_text()) or not self.reports():
            raise score.Wrong(f"the tracer failed with {status}: {self.errors.read_text()[:300]!r}")
        return self.reports()

    def dump(self) -> None:
        """Leaves no snapshot if the job has ended meanwhile."""
        command = [self.torchbpf, "dump", *self.target, "-o", str(self.snapshot)]
        subprocess.run(command, stderr=subprocess.DEVNULL, timeout=TIMEOUT_S, check=False)


class Daemon:
    """It gets the default threshold of `watch`, because no run lasts as long as its own."""

    def __init__(self, torchbpf: str, pid: int, folder: Path) -> None:
        self.state, self.log = folder / "incidents", folder / "daemon.log"
        # With --pid it also takes a job without PyTorch.
        command = [torchbpf, "daemon", "--pid", str(pid), "--threshold", f"{DEFAULT_THRESHOLD_S}s"]
        command += ["--state-dir", str(self.state), "--listen", "127.0.0.1:0", "--socket", ""]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, preexec_fn=runner.isolate_network)

    def await_job(self) -> None:
        await_output(self.process, self.log, "job in the daemon's log", lambda: "watching job" in self.log.read_text())

    def incidents(self) -> list[Path]:
        return sorted(self.state.glob("incident-*"))

    def finish(self) -> list[Path]:
        """Its incidents. When it is told to stop, it first saves a death that is under way."""
        self.process.terminate()
        if (status := self.process.wait(TIMEOUT_S)) != 0:
            raise score.Wrong(f"the daemon failed with {status}: {self.log.read_text()[-300:]!r}")
        return self.incidents()
