# A parent does not flush its request, so the child never answers. The thread that copies the child's log is innocent.
# expect: deadlock
# certainty: proven
# advice: Each waits for a signal that only
# marks: 3
import subprocess
import sys
import threading

import hang


def copy_log(stream):
    hang.waiter()
    for line in stream:
        print(line)


if sys.argv[-1] == "child":
    hang.culprit()
    print(sys.stdin.readline().upper())
else:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    child = subprocess.Popen([sys.executable, __file__, "child"], text=True, **pipes)
    threading.Thread(target=copy_log, args=(child.stderr,), daemon=True).start()
    child.stdin.write("request\n")
    hang.culprit()
    child.stdout.readline()
