# A regular expression backtracks for ever without releasing the GIL.
# python: gil
# expect: stall
# certainty: proven
# advice: Native code that blocks or runs long | It is still computing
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
