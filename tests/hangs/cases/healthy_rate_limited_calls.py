# A rate limiter raises when a call comes too soon, and its wrapper catches that, sleeps and calls again. Every call
# gets through.
# expect: healthy
# progress: moving
# variants: function script
# marks: 1
import itertools
import sys
import time

import hang


class TooSoon(Exception):
    pass


class Limiter:
    last = 0.0

    def admit(self):
        if (left := self.last + 0.5 - time.monotonic()) > 0:
            raise TooSoon(left)
        self.last = time.monotonic()


def fetch(page):
    while True:
        try:
            limiter.admit()
            return page
        except TooSoon as wait:
            time.sleep(wait.args[0])


def crawl():
    for page in itertools.count():
        fetch(page)


limiter = Limiter()
hang.steady()
if sys.argv[1] == "function":
    crawl()
for page in itertools.count():
    fetch(page)
