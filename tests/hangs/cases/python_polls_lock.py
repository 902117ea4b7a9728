# A loop tries again and again for a lock file that is taken.
# expect: stall
# certainty: inferred
# advice: A lock file does not say who
# advice in busy: A lock file does not say who | It is still computing
# marks: 1
# bpf: needed
# variants: exclusive_create mkdir exists busy
# says: lock_file: the lock file /.*/cache.lock
import os
import sys
import time

import hang


def attempt():
    try:
        os.mkdir("cache.lock") if sys.argv[1] == "mkdir" else os.open("cache.lock", os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return False
    return True


attempt()
hang.culprit(line=False)
if sys.argv[1] == "exists":
    while os.path.exists("cache.lock"): time.sleep(1)
if sys.argv[1] == "busy":
    while os.path.exists("cache.lock"): pass
while not attempt():
    os.makedirs("logs", exist_ok=True)
    time.sleep(0.05)
