# Pools of processes and threads have done their work and wait for more, as does an event loop. The main thread joins
# a thread that waits to be told to stop.
# expect: healthy
# still: yes
# marks: 1
import asyncio
import multiprocessing
import threading
from concurrent import futures

import hang

if __name__ == "__main__":
    pools = [multiprocessing.Pool(3), futures.ProcessPoolExecutor(3), futures.ThreadPoolExecutor(3)]
    for pool in pools:
        list(pool.map(abs, range(20)))
    threading.Thread(target=asyncio.new_event_loop().run_forever, daemon=True).start()
    stop = threading.Event()
    server = threading.Thread(target=stop.wait)
    server.start()
    hang.steady()
    try:
        server.join()
    finally:
        stop.set()
