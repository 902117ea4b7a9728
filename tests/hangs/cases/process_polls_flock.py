# As the filelock package does, a process opens a file, fails to flock it, closes it and sleeps. The holder keeps it.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 2
# bpf: needed
# says: file_lock:
import fcntl
import os
import time

import hang


def attempt():
    fd = os.open("download", os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return False
    return True


if os.fork() == 0:
    while not attempt(): time.sleep(0.01)
    open("taken", "w").close()
    hang.culprit()
    time.sleep(3600)
while not os.path.exists("taken"): time.sleep(0.01)
hang.waiter()
while not attempt(): time.sleep(0.05)
