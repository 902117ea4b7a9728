# The main thread picks another record whenever one cannot be parsed, and none can.
# expect: stall
# certainty: inferred
# advice: Find the cause of that error
# says: keeps catching ValueError
# marks: 1
import random

import hang

records = [f"record {number}" for number in range(1000)]


def load(index):
    while True:
        try:
            return int(records[index])
        except ValueError:
            index = random.randrange(len(records))


hang.culprit(line=False)
print(load(0))
