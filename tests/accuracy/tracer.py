"""Runs torchbpf on a job of the injector, and collects its reports."""

from __future__ import annotations

import json
import signal
import subprocess
import time
from pathlib import Path

import score
from outcomes import Json

# Many tracers may share a few cores.
TIMEOUT_S = 120


class Tracer:
    def __init__(self, torchbpf: str, pid: int, folder: Path) -> None:
        self.torchbpf, self.target = torchbpf, ["--pid", str(pid), "--threshold", f"{score.THRESHOLD_S}s"]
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
        deadline = time.monotonic() + TIMEOUT_S
        while not self.reports():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise score.Wrong(f"no first report: {self.errors.read_text()[-300:]!r}")
            time.sleep(0.05)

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
