# The cache is on a file system without locks, so flock fails with ENOLCK (here a seccomp filter gives that answer).
# The helper takes every error for a busy lock, as old lock libraries did, and tries for ever. Nobody holds the lock.
# expect: stall
# certainty: inferred
# advice: Find why none succeeds
# bpf: needed
# marks: 1
# says: ENOLCK|No locks available
import ctypes
import errno
import fcntl
import platform
import struct
import time

import hang


def refuse_flock():
    flock = {"x86_64": 73, "aarch64": 32}[platform.machine()]
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, flock), (0x06, 0, 0, 0x50000 | errno.ENOLCK), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


def take(file):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


refuse_flock()
with open("corpus.guard", "w") as guard:
    hang.culprit(line=False)
    while not take(guard):
        time.sleep(0.05)
