"""The plugin's part in the process that runs the tests. It tells the guard when each phase begins and ends."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
import threading
import time
import warnings
from collections.abc import Generator
from datetime import timedelta
from types import FrameType
from typing import Any

import pytest

from ._access import allow_reading
from ._channel import Message
from ._errors import Error, WatchWarning
from ._guard import EXIT, INTERRUPT, LONGEST_S
from ._last_words import path_for
from ._link import Link
from ._plugin import NAME

UNITS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
PART = r"(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|(?:sec|second|min|minute|hour)s?)\b\s*"
YEAR_S = 365 * 24 * 3600
EXITS_WITHIN_S = 5
MOST_DISTURBANCES = 64
MOST_LEFT_THREADS = 256


def seconds_of(duration: object) -> float:
    seconds = -1.0
    # A space after each unit, so that 1m30s has two words.
    text = re.sub(r"(?<=[a-z])(?=\d)", " ", str(duration).strip())
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif re.fullmatch(f"(?:{PART})+", text):
        seconds = sum(float(number) * (UNITS.get(unit) or UNITS[unit[:-1]]) for number, unit in re.findall(PART, text))
    else:
        with contextlib.suppress(ValueError):
            seconds = float(text)
    if not 0 <= seconds <= YEAR_S:
        raise pytest.UsageError(f"{NAME}: {duration!r} is not a duration. Write it like 60, 90s or 2m, or 0 for none.")
    return seconds


def _now() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)  # freezegun stops time.monotonic.


def _has_debugger() -> bool:
    monitoring = getattr(sys, "monitoring", None)
    if monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID):
        return True
    trace = sys.gettrace()
    return re.search("bdb|pdb|pydevd", str(getattr(trace, "__module__", type(trace).__module__))) is not None


def _answer(link: Link, attempts: int) -> Message:
    try:
        return link.receive(LONGEST_S)
    except Exception as error:
        # A handler of SIGCHLD may raise when the guard ends a hung test's processes, as a DataLoader's does.
        if isinstance(error, Error) or attempts == 1 or not (answer := _answer(link, attempts - 1)).get("failure"):
            raise
        return answer


def _exit_despite_threads(status: int) -> None:
    """Python would wait for ever for a thread that a hung test has left."""
    exiting = threading.Event()

    def wait() -> None:
        exiting.wait()
        time.sleep(EXITS_WITHIN_S)
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            os.write(2, b"torchbpf: exiting without the threads that the tests have left running.\n")
        os._exit(status)

    # Unlike atexit's functions, these run before the threads are joined.
    threading._register_atexit(exiting.set)  # type: ignore[attr-defined]
    threading.Thread(target=wait, name="torchbpf", daemon=True).start()


class Timeouts:
    def __init__(self, config: pytest.Config, setting: object) -> None:
        self._config = config
        self._usual_limit = seconds_of(setting)
        self._link: Link | None = None
        self._limit = 0.0  # Of the test that runs.
        self._bad_marker = ""
        self._other_deadline = 0.0  # pytest-timeout's.
        self._in_phase = self._interruptible = self._debugged = self._any_hung = False
        self._outcome: Message = {}
        self._left_threads: set[threading.Thread] = set()  # By the tests that have hung.

    def _limit_of(self, item: pytest.Item) -> float:
        if marker := item.get_closest_marker(NAME):
            values = [*marker.args, *marker.kwargs.values()]
            return seconds_of(values[0] if len(values) == 1 else values)
        # A test that is marked as long for pytest-timeout is long for us too.
        if self._usual_limit and (marker := item.get_closest_marker("timeout")):
            with contextlib.suppress(IndexError, TypeError, ValueError):
                return min(float(marker.kwargs["timeout"] if "timeout" in marker.kwargs else marker.args[0]), YEAR_S)
        return self._usual_limit

    def _start_guard(self) -> None:
        """Between two tests, standard error is the real one."""
        allow_reading()
        worker = getattr(self._config, "workerinput", None)
        interruptible = threading.current_thread() is threading.main_thread()
        if interruptible:
            signal.signal(INTERRUPT, self._interrupt)
        if os.getpid() == 1:
            import ctypes

            # From inside, a container's first process gets only the signals that it handles. This needs no GIL.
            libc = ctypes.CDLL(None)
            libc.signal(EXIT, libc._exit)
        try:
            self._link = Link(
                "_guard", prints=True, interruptible=interruptible, last_words=worker and path_for(worker)
            )
        except Error as error:
            warnings.warn(f"this test has no time limit: {error}", WatchWarning, stacklevel=1)

    def _stop_guard(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _tell(self, event: str, **details: object) -> Message:
        """Waits for the answer, so that the guard knows of each event before what follows it."""
        if not self._link or self._link.inherited:
            return {}
        interruptible, self._interruptible = self._interruptible, False
        try:
            self._link.send(event=event, **details)
            return _answer(self._link, attempts=MOST_DISTURBANCES)
        except BaseException as error:
            self._stop_guard()  # The next test starts another.
            if not isinstance(error, (Error, OSError)):
                raise
            return {}
        finally:
            self._interruptible = interruptible

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if _has_debugger():
            self.pytest_enter_pdb()
        elif self._interruptible:
            pytest.fail("Timeout: torchbpf has interrupted the test here.")

    def _phase(self, item: pytest.Item, phase: str) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if not self._limit or self._debugged or _has_debugger():
            return (yield)
        limit = self._limit
        if (left := self._other_deadline - _now()) > 0:
            limit = min(limit, max(round(left, 1), 0.1))
        threads = set(threading.enumerate())
        left_threads = sorted({thread.name for thread in self._left_threads & threads if thread.name})
        self._tell("begin", test=item.nodeid, phase=phase, limit=limit, left_threads=left_threads[:MOST_LEFT_THREADS])
        try:
            try:
                self._in_phase = self._interruptible = True
                return (yield)
            finally:
                self._interruptible = False
        finally:
            if self._in_phase:
                self._in_phase = False
                self._outcome = self._tell("end")
                if self._outcome:
                    self._left_threads |= set(threading.enumerate()) - threads

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            self._limit, self._bad_marker = self._limit_of(item), ""
        except pytest.UsageError as error:
            self._limit, self._bad_marker = self._usual_limit, str(error)
        if self._limit and not self._link and not self._debugged:
            self._start_guard()
        self._tell("test")
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield from self._phase(item, "setup")
        if self._bad_marker:
            pytest.fail(self._bad_marker, pytrace=False)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        return (yield from self._phase(item, "call"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        return (yield from self._phase(item, "teardown"))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        """The processes of a fixture that later tests share are not this test's, until it is torn down."""
        __tracebackhide__ = True
        if request.scope == "function":
            return (yield)
        self._tell("fixture begins")
        value = yield
        self._tell("fixture is ready", fixture=id(fixturedef))
        request.addfinalizer(lambda: self._tell("fixture ends", fixture=id(fixturedef)))
        return value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Whatever the test has made of the interruption, and of the end of its processes, the report replaces it."""
        outcome, self._outcome = self._outcome, {}
        report = yield
        if failure := outcome.get("failure"):
            self._any_hung = True
            if report.failed and not outcome["explained"]:
                failure += f"\n\n{report.longreprtext}"
            if not (report.skipped and hasattr(report, "wasxfail")):
                report.outcome, report.longrepr = "failed", failure
                vars(report).pop("wasxfail", None)
        return report

    def pytest_enter_pdb(self) -> None:
        """From here on, someone may stop at a breakpoint in any test."""
        self._debugged = True
        if self._in_phase:
            self._in_phase = self._interruptible = False
            self._tell("end", debugged=True)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> object:
        """pytest-timeout would end the test before there is a report. We keep its limit, and it stands in for us."""
        if not self._limit or not self._link or self._other_deadline:
            return None
        self._other_deadline = _now() + settings.timeout
        later = settings._replace(timeout=settings.timeout + LONGEST_S)
        return self._config.hook.pytest_timeout_set_timer(item=item, settings=later)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self._other_deadline = 0

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._stop_guard()
        if self._any_hung and sum(not thread.daemon for thread in threading.enumerate()) > 1:
            _exit_despite_threads(session.exitstatus)
