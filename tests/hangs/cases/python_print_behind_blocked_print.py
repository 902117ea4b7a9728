# One thread blocks in a write to a pipe that a child never reads, and another queues for the file's buffer.
# expect: stall
# certainty: proven
# advice: No one is reading at the other
# marks: 3
# says: file_buffer_lock:
import subprocess
import sys
import threading
import time

import hang

if sys.argv[1:] == ["child"]:
    hang.culprit()
    time.sleep(3600)

child = subprocess.Popen([sys.executable, __file__, "child"], stdin=subprocess.PIPE)


def send():
    hang.waiter()
    child.stdin.write(bytes(1 << 20))


threading.Thread(target=send).start()
time.sleep(0.5)
send()
