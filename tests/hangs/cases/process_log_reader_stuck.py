# A thread copies a child's standard error, until it is stuck or dies. The child then fills that pipe, and so never
# answers its parent.
# expect: stall
# expect in raises: abandoned
# expect in never_reads: deadlock
# certainty: inferred
# certainty in never_reads: proven
# advice: No one is reading at the other end.
# advice in raises: thread "copy_log" died of OSError
# advice in never_reads: thread "copy_log" died of OSError
# variants: sleeps raises never_reads
# marks: 3
# bpf: needed
import subprocess
import sys
import threading
import time

import hang


def copy_log(stream):
    if sys.argv[1] == "never_reads":
        hang.steady()
        raise OSError("Permission denied")
    stream.readline()
    if sys.argv[1] == "raises":
        hang.gone()
        raise OSError("No space left on device")
    hang.culprit()
    time.sleep(3600)


hang.suspect()
if sys.argv[1] == "child":
    sys.stderr.write("warning\n" * 99999)
else:
    child = subprocess.Popen([sys.executable, __file__, "child"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    threading.Thread(target=copy_log, args=(child.stderr,), name="copy_log", daemon=True).start()
    child.stdout.readline()
