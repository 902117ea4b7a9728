# A loop has failed once, keeps that error for its summary, and has worked ever since.
# expect: healthy
# progress: moving
# marks: 1
import itertools
import time

import hang


def main():
    last_error = None
    for step in itertools.count():
        try:
            print(100 / step)
        except ZeroDivisionError as error:
            last_error = error
            hang.steady()
        time.sleep(0.5)
    return last_error


main()
