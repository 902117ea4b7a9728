# The main thread picks another record whenever one cannot be parsed. Most cannot, but each call gets through.
# expect: healthy
# progress: moving
# marks: 1
import itertools
import random

import hang

records = [f"record {number}" if number % 50 else str(number) for number in range(1000)]


def load(index):
    while True:
        try:
            return int(records[index])
        except ValueError:
            index = random.randrange(len(records))


hang.steady()
for step in itertools.count():
    load(step % 1000)
