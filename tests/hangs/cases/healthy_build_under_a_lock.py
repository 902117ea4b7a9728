# Two processes need an extension. One takes its lock file and runs the compiler, which writes nothing for a long time.
# expect: healthy
# progress: moving
# marks: 1
# variants: flock exclusive_create
import contextlib
import fcntl
import os
import subprocess
import sys
import time

import hang

SOURCE = """
constexpr long Mix(long n) { long x = n; for (long i = 0; i < 200000; ++i) x = (x * 31 + i) % 1000003; return x; }
""" + "".join(f"static_assert(Mix({n}) >= 0);\n" for n in range(2000))


def take_lock():
    while True:
        with contextlib.suppress(FileExistsError, BlockingIOError):
            if sys.argv[1] == "exclusive_create":
                return os.open("lock", os.O_CREAT | os.O_EXCL)
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.1)


child = os.fork() == 0
lock = os.open("lock", os.O_CREAT) if sys.argv[1] == "flock" else None
if child:
    while not os.path.exists("extension.cc"):
        time.sleep(0.1)
    hang.steady()
take_lock()
with open("extension.cc", "w") as source:
    source.write(SOURCE)
subprocess.run(["g++", "-std=c++17", "-c", "extension.cc"], capture_output=True, check=True)
