# One call of Pool.map lasts far past the threshold, but its workers keep getting through short tasks.
# expect: healthy
# marks: 1
import multiprocessing
import time

import hang

if __name__ == "__main__":
    pool = multiprocessing.Pool(2)
    hang.steady()
    pool.map(time.sleep, [0.3] * 1000, chunksize=1)
