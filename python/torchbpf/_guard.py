"""The helper's task under pytest: it times each phase of a test, and inspects and ends one that takes too long."""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import TYPE_CHECKING, NoReturn

from . import _last_words
from ._channel import Message
from ._errors import Error
from ._processes import Process, with_descendants

if TYPE_CHECKING:
    from ._helper import Helper

INTERRUPT, EXIT = signal.SIGRTMIN + 7, signal.SIGRTMIN + 8
LONGEST_THRESHOLD_S = 5
INSPECTION_S = 40
# How long the test gets after the first interruption, before its processes are ended, and after each later one.
FIRST_CHANCE_S, LATER_CHANCES_S = 1, (2, 2, 2)
SIGKILL_AFTER_S = 2
LONGEST_S = 60  # More than all of those together.
TICK_S = 0.05

# Who has started a child of pytest's process. A fixture that tests share goes by a number.
BEFORE_PYTEST, EARLIER_TEST, THIS_TEST = "before pytest", "an earlier test", "this test"


class Children:
    def __init__(self, parent: Process) -> None:
        self._parent = parent
        self._owners: dict[Process, object] = {}
        self.give_new_ones_to(BEFORE_PYTEST)

    def _list(self) -> list[Process]:
        """multiprocessing's two servers are there for all tests, whichever has started them."""
        children = []
        for child in self._parent.children():
            command = child.command()
            if b"from multiprocessing.forkserver import main" in command:
                children += child.children()
            elif b"from multiprocessing.resource_tracker import main" not in command and child.pid != os.getpid():
                children.append(child)
        return children

    def give_new_ones_to(self, owner: object) -> None:
        self._owners = {child: self._owners.get(child, owner) for child in self._list()}

    def hand_over(self, old: object, new: object) -> None:
        self._owners = {child: new if owner == old else owner for child, owner in self._owners.items()}

    def of_this_test(self) -> set[Process]:
        self.give_new_ones_to(THIS_TEST)
        return with_descendants(child for child, owner in self._owners.items() if owner == THIS_TEST)

    def of_the_session(self) -> set[Process]:
        self.give_new_ones_to(THIS_TEST)
        return with_descendants(child for child, owner in self._owners.items() if owner != BEFORE_PYTEST)


def _end(processes: set[Process]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        processes |= with_descendants(process for process in processes if process.is_alive())
        for process in processes:
            process.send(number)
        deadline = time.monotonic() + SIGKILL_AFTER_S
        while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
            time.sleep(TICK_S)


class Guard:
    def __init__(self, helper: Helper, interruptible: bool, last_words: str | None) -> None:
        self._helper, self._interruptible, self._last_words = helper, interruptible, last_words
        self._children = Children(helper.caller)

    def _next_turn(self, seconds: float | None = None) -> Message | None:
        """Gives the event that begins or ends a phase, which is then still to be answered."""
        deadline = time.monotonic() + (seconds or 0)
        while True:
            # poll() cannot wait for weeks.
            left = None if seconds is None else min(deadline - time.monotonic(), 3600)
            if (message := self._helper.channel.receive(left)) is None:
                if time.monotonic() >= deadline:
                    return None
            elif message["event"] in ("begin", "end"):
                return message
            else:
                self._note(message)
                self._helper.channel.send()

    def _note(self, message: Message) -> None:
        if message["event"] == "fixture ends":
            self._children.hand_over(message["fixture"], THIS_TEST)
        else:
            self._children.give_new_ones_to(message.get("fixture", THIS_TEST))
        if message["event"] == "test":
            self._children.hand_over(THIS_TEST, EARLIER_TEST)

    def run(self) -> None:
        while begin := self._next_turn():
            self._helper.channel.send()
            # One that was suspended, or is held by a native debugger, gets its time again.
            while not (end := self._next_turn(begin["limit"])) and self._helper.caller.is_stopped():
                pass
            self._helper.channel.send(**({} if end else self._fail(begin)))

    def _inspect(self, begin: Message, result: Message) -> None:
        # The test has had its time, so a short wait is enough to go by.
        threshold = max(1, min(begin["limit"] / 2, LONGEST_THRESHOLD_S))
        command = ["watch", "--once", "--pid", str(self._helper.caller.pid), "--threshold", str(threshold)]
        # An earlier test's deadlock would be found first, and taken for this one's.
        command += [f"--ignore={name}" for name in begin["left_threads"]]
        try:
            result.update(text=b"".join(self._helper.lines(command)).decode(errors="replace").rstrip(), explained=True)
        except (Error, OSError) as error:
            result.update(text=f"torchbpf could not say why: {error}")

    def _fail(self, begin: Message) -> Message:
        """Returns once the phase has ended, with the failure's text unless it was in a debugger."""
        what = "the test" if begin["phase"] == "call" else f"the test's {begin['phase']}"
        headline = f"Timeout: {what} took longer than {begin['limit']:g}s."
        result: Message = {"text": f"torchbpf could not say why within {INSPECTION_S}s.", "explained": False}
        inspection = threading.Thread(target=self._inspect, args=(begin, result), daemon=True)
        inspection.start()
        deadline, end = time.monotonic() + INSPECTION_S, None
        while not end and inspection.is_alive() and time.monotonic() < deadline:
            end = self._next_turn(TICK_S)
        report = "It ended before torchbpf could say why." if end else result["text"]
        outcome: Message = {"failure": f"{headline}\n\n{report}", "explained": result["explained"] and not end}
        self._helper.stop_programs()
        end = end or self._stop_test()
        if not end:
            self._end_pytest(begin["test"], outcome["failure"])
        return {} if end.get("debugged") else outcome

    def _stop_test(self) -> Message | None:
        """Gives the phase's end, if that comes."""
        # The interruption may end a child that has children of its own, which could then no longer be found.
        processes = self._children.of_this_test()
        end = self._interrupt(FIRST_CHANCE_S)
        if end and end.get("debugged"):
            return end
        # This also releases a test that waits for them in native code.
        _end(processes | self._children.of_this_test())
        # The test may catch the interruption, or hang again as it cleans up.
        end = end or self._next_turn(FIRST_CHANCE_S)
        for seconds in LATER_CHANCES_S:
            end = end or self._interrupt(seconds)
        return end

    def _interrupt(self, seconds: float) -> Message | None:
        if self._interruptible:
            self._helper.caller.send(INTERRUPT)
        return self._next_turn(seconds)

    def _end_pytest(self, test: str, text: str) -> NoReturn:
        text += "\n\nThe test could not be interrupted, so torchbpf has ended its process."
        self._helper.say(f"\n{f' {test} '.center(80, '_')}\n{text}\n")
        if self._last_words:
            _last_words.leave(self._last_words, text)
        _end(self._children.of_the_session())  # No fixture will be torn down.
        caller = self._helper.caller
        caller.send(EXIT if caller.pid == 1 else signal.SIGKILL)
        self._helper.end()


def serve(helper: Helper, interruptible: bool, last_words: str | None) -> None:
    Guard(helper, interruptible, last_words).run()
