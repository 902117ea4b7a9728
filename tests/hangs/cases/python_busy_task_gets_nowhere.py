# The main thread waits for a future whose task is never still, but leaves no result: it fills a log, or reads a file
# again and again, or goes through the same list without end.
# expect: stall
# certainty: inferred
# advice: any
# why: The advice follows what the task was doing between the last two inspections.
# marks: 2
# variants: log stdout reads same_list
import concurrent.futures
import logging
import sys
import time

import hang

FORM = sys.argv[1]
logging.basicConfig(filename="journal", level=logging.INFO)


def task():
    hang.culprit(line=False)
    while True:
        if FORM == "same_list":
            for _ in range(7):
                time.sleep(0.03)
        elif FORM == "reads":
            with open(sys.executable, "rb") as file:
                file.read()
        else:
            logging.getLogger().info("not yet") if FORM == "log" else print("not yet", flush=True)
        time.sleep(0.01)


future = concurrent.futures.ThreadPoolExecutor(1).submit(task)
hang.waiter()
future.result()
