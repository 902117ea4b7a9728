# There is no work yet, so the program sleeps in an except clause until it is due. Nothing is tried again, whatever the
# function is called.
# expect: healthy
# marks: 1
import time

import hang


def backoff_until_retry():
    hang.steady()
    time.sleep(3600)


try:
    open("work.json").close()
except FileNotFoundError:
    backoff_until_retry()
