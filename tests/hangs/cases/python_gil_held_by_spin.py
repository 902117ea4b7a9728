# A regular expression backtracks for ever without releasing the GIL.
# expect: stall
# marks: 2
# says: computing.*gil:
import re
import threading
import time

import hang


def heartbeat():
    hang.waiter()
    while True:
        time.sleep(0.01)


threading.Thread(target=heartbeat).start()
time.sleep(0.2)
pattern = re.compile("(a+)+$")
hang.culprit()
pattern.match("a" * 64 + "!")
