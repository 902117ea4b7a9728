"""The program's commands as functions."""

from __future__ import annotations

import contextlib
import json
import os
import warnings
from collections.abc import Generator, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypedDict, Union

from ._access import allow_reading
from ._errors import Error, WatchWarning
from ._link import Link
from ._report import AnyPath, Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

Duration = Union[float, str, timedelta]
Pids = Union[int, Iterable[int]]

ARMED_WITHIN_S = 30
AS_JSON = ["--format", "json", "--rendered"]
OF_THE_OUTPUT = ("stacks", "all_threads")


class Options(TypedDict, total=False):
    """Each is the command's option of that name."""

    user_code: AnyPath | Iterable[AnyPath]
    rules: AnyPath | Iterable[AnyPath]
    ignore: str | Iterable[str]
    locals: bool
    stacks: bool
    all_threads: bool


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, (str, bytes)) else [value]


def _path(path: AnyPath) -> str:
    return os.path.expanduser(os.fsdecode(path))


def _duration(flag: str, duration: Duration | None) -> list[str]:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return [] if duration is None else [flag, str(duration)]


def _job(pid: Pids | None) -> list[str]:
    """With no pid, the program takes the only PyTorch job."""
    if pid is None:
        return []
    pids = [str(one) for one in _several(pid)]
    if not pids:
        raise Error("the list of pids is empty. Give at least one, or None for the only PyTorch job.")
    flags = [word for one in pids for word in ("--pid", one)]
    if str(os.getpid()) in pids:
        allow_reading()
        flags += ["--ignore", "torchbpf/_link.py:*"]  # The caller is at rest while it waits for us.
    return flags


def _flags(options: Options) -> tuple[list[str], list[str]]:
    """Those that say how to read the job, and those that say only what to print."""
    reading: list[str] = []
    output: list[str] = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name not in Options.__annotations__:
            raise TypeError(f"there is no option {name!r}. These exist: {', '.join(Options.__annotations__)}")
        if name in ("locals", *OF_THE_OUTPUT):
            (output if name in OF_THE_OUTPUT else reading).extend([flag] if value else [])
        elif value is not None:
            reading += [word for one in _several(value) for word in (flag, one if name == "ignore" else _path(one))]
    return reading, output


def _baseline(path: AnyPath | None) -> list[str]:
    return [] if path is None else ["--baseline", _path(path)]


def _run(command: list[str], snapshot_command: list[str] | None = None) -> Generator[Report, None, None]:
    with contextlib.closing(Link("_helper", command=command, snapshot_command=snapshot_command)) as link:
        while (message := link.receive())["report"] is not None:
            yield Report(json.loads(message["report"]), message["snapshot"].encode("latin-1"))


def _capture(command: list[str], redact: bool, options: Options, baseline: AnyPath | None = None) -> Report:
    reading, output = _flags(options)
    output += _baseline(baseline)
    capture = [*command, *_baseline(baseline), "-o", "-", *reading, *["--redact"] * redact]
    # A redacted snapshot no longer has the names that those options go by.
    (report,) = _run(["analyze", "-", *AS_JSON, *output, *([] if redact else reading)], capture)
    return report


def inspect(
    pid: Pids | None = None, *, threshold: Duration | None = None, redact: bool = False, **options: Unpack[Options]
) -> Report:
    """Says whether a process and its descendants hang, and why. It takes a few seconds, or at most the threshold."""
    return _capture(["dump", *_job(pid), *_duration("--threshold", threshold)], redact, options)


def slow(
    pid: Pids | None = None,
    *,
    duration: Duration | None = None,
    baseline: AnyPath | None = None,
    redact: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Records a moving job for that long, and shows where its time goes and what holds it back."""
    return _capture(["slow", *_job(pid), *_duration("--duration", duration)], redact, options, baseline)


def analyze(
    paths: AnyPath | Iterable[AnyPath],
    *more: AnyPath,
    threshold: Duration | None = None,
    baseline: AnyPath | None = None,
    redact: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Gives one report on saved snapshots, incidents or Flight Recorder dumps, or on folders of them."""
    reading, output = _flags(options)
    flags = [*AS_JSON, *_duration("--threshold", threshold), *reading, *output, *["--redact"] * redact]
    (report,) = _run(["analyze", *flags, *_baseline(baseline), "--", *map(_path, [*_several(paths), *more])])
    return report


def _watch_command(pid: Pids | None, threshold: Duration | None, options: Options) -> list[str]:
    reading, output = _flags(options)
    return ["watch", *AS_JSON, *_job(pid), *_duration("--threshold", threshold), *reading, *output]


def reports(
    pid: Pids | None = None, *, threshold: Duration | None = None, **options: Unpack[Options]
) -> Generator[Report, None, None]:
    """Gives a report at once, and another whenever the verdict changes, until the job ends or this is closed."""
    return _run(_watch_command(pid, threshold, options))


@contextlib.contextmanager
def watch(*, threshold: Duration | None = None, **options: Unpack[Options]) -> Iterator[None]:
    """Watches this process and its descendants from outside, and prints a report on standard error if they hang."""
    with contextlib.ExitStack() as stack:
        try:
            link = Link("_watcher", prints=True, command=_watch_command(os.getpid(), threshold, options))
            stack.callback(link.close)
            link.receive(ARMED_WITHIN_S)
        except Error as error:
            stack.close()
            warnings.warn(f"the job goes on unwatched: {error}", WatchWarning, stacklevel=3)
        yield
