"""Once it reads a line, waits 1 s on a lock, 2 s on a pipe and 2,000 times for 1 ms, and prints each one's time.

One more thread has been waiting since before, and always will.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

lock, (reader, writer) = threading.Lock(), os.pipe()
took: dict[str, float] = {}


def on_lock() -> None:
    lock.acquire()


def on_pipe() -> None:
    os.read(reader, 1)


def many_short() -> None:
    for _ in range(2000):
        time.sleep(0.001)


def for_ever() -> None:
    threading.Event().wait()


def measure(wait: Callable[[], None]) -> None:
    start, used = time.monotonic(), time.thread_time()
    wait()
    took[wait.__name__] = time.monotonic() - start - (time.thread_time() - used)


def finished(cue: threading.Event, wait: Callable[[], None]) -> None:
    Path("/proc/thread-self/comm").write_text(wait.__name__)  # The name that other tools go by.
    cue.wait()
    measure(wait)


if __name__ == "__main__":
    lock.acquire()
    go = threading.Event()
    threading.Thread(target=for_ever, name="for_ever", daemon=True).start()
    threads = [
        threading.Thread(target=finished, args=(go, wait), name=wait.__name__)
        for wait in (on_lock, on_pipe, many_short)
    ]
    for thread in threads:
        thread.start()
    print("ready", json.dumps({thread.name: thread.native_id for thread in threads}), flush=True)
    sys.stdin.readline()
    go.set()
    time.sleep(1)
    lock.release()
    time.sleep(1)
    os.write(writer, b"x")
    for thread in threads:
        thread.join()
    print("took", json.dumps(took), flush=True)
    sys.stdin.readline()
