import contextlib
import os
import queue
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import runner
from report_schema import read_report

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests/hangs/cases"
TORCHBPF = os.environ.get("TORCHBPF", str(ROOT / "build/torchbpf"))
PYTHON = os.environ.get("TORCHBPF_TEST_PYTHON") or sys.executable
PATIENCE_S = int(os.environ.get("TORCHBPF_TEST_PATIENCE", "90"))
NOBODY = 65534

DEADLOCK = """
    import threading
    first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2, lambda: print("ready", flush=True))
    def take(mine, theirs):
        with mine:
            both.wait()
            with theirs: pass
    threading.Thread(target=take, args=(second, first), name="other").start()
    take(first, second)
"""
IDLE = """
    import time
    print("ready", flush=True)
    time.sleep(600)
"""


def torchbpf(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE_S} | options
    return subprocess.run([TORCHBPF, *map(str, arguments)], check=False, **options)


def once(pid, *arguments):
    """The report of `watch --once`, with its exit status."""
    result = torchbpf("watch", "--once", "--format", "json", "--pid", pid, *arguments)
    assert result.stdout.count("\n") == 1, result.stderr
    return read_report(result.stdout) | {"status": result.returncode}


def eventually(condition, pause_s=0.05):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause_s)
    return result


class Lines:
    """A process's output, line by line, with a limit on each wait."""

    def __init__(self, stream):
        self.lines = queue.Queue()
        threading.Thread(target=lambda: [*map(self.lines.put, stream), self.lines.put("")], daemon=True).start()

    def next(self):
        return self.lines.get(timeout=PATIENCE_S)

    def until(self, text):
        while text not in (line := self.next()):
            assert line, f"the output ended without {text!r}"
        return line


class Processes(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder, self.count, self.reaping = folder, 0, runner.reaping()

    def __enter__(self):
        self.reaping.__enter__()
        return self

    def __exit__(self, *error):
        self.reaping.__exit__(*error)

    def command(self, *command, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": self.folder} | options
        process = subprocess.Popen(list(map(str, command)), text=True, bufsize=1, **options)
        process.out = Lines(process.stdout) if process.stdout else None
        return process

    def script(self, source):
        self.count += 1
        path = self.folder / f"job{self.count}.py"
        path.write_text(textwrap.dedent(source).lstrip())
        return path

    def python(self, source, *, python=PYTHON, prefix=(), **options):
        """Returns when the script has printed "ready"."""
        process = self.command(*prefix, python, self.script(source), **options)
        process.out.until("ready")
        return process

    def watch(self, pid, *arguments):
        """Returns when the probes are armed."""
        tracer = self.command(TORCHBPF, "watch", "--pid", pid, "--format", "json", *arguments, stderr=subprocess.PIPE)
        tracer.report = lambda: read_report(tracer.out.next())
        tracer.first = tracer.report()
        return tracer


def stop(tracer, number=signal.SIGINT):
    """The tracer's exit status and standard error."""
    tracer.send_signal(number)
    return tracer.wait(PATIENCE_S), tracer.stderr.read()


def assert_refused(result, remedy):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert remedy in result.stderr
