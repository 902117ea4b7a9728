# The script has ended, and the interpreter's shutdown waits 44 s for a thread that still exports predictions. pandas
# appends page after page to a compressed CSV file, at the rate at which they may be fetched.
# expect: healthy
# marks: 1
# needs: pandas
# matrix: only
import threading
import time

import numpy
import pandas

import hang


def fetch_pages(count):
    random, start = numpy.random.default_rng(0), time.monotonic()
    for page in range(count):
        time.sleep(max(0, start + page / 2 - time.monotonic()))
        yield pandas.DataFrame(random.random((2000, 4)), columns=["cat", "dog", "bird", "other"])


def export(path):
    for page in fetch_pages(90):
        page.to_csv(path, mode="a", header=False)


threading.Thread(target=export, args=("predictions.csv.gz",)).start()
hang.steady()
