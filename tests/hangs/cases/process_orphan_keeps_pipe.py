# A helper starts a server in the background and exits. The server has inherited the helper's output, so the parent,
# which reads that to its end, never sees one.
# expect: abandoned
# says: which it left running
# certainty: inferred
# advice: The child has ended, but pid
# marks: 2
import os
import subprocess
import sys
import time

import hang

if sys.argv[1:] == ["helper"]:
    if os.fork() == 0:
        time.sleep(3600)
    hang.gone()
else:
    hang.waiter()
    subprocess.run([sys.executable, __file__, "helper"], stdout=subprocess.PIPE, check=True)
