# The main thread waits far past the threshold, each time for something that works steadily towards its answer.
# expect: healthy
# marks: 1
# variants: event queue child_output task
import asyncio
import queue
import subprocess
import sys
import threading
import time

import hang

FORM = sys.argv[1]


def work(then=lambda: None):
    for step in range(100000):
        time.sleep(0.05)
    then()
    return step


async def work_on_the_loop(done):
    for step in range(100000):
        await asyncio.sleep(0.05)
    done.set_result(step)


async def wait_for_task():
    done = asyncio.get_running_loop().create_future()
    worker = asyncio.create_task(work_on_the_loop(done))
    await done
    await worker


if FORM == "child":
    work()
hang.steady()
if FORM == "event":
    finished = threading.Event()
    threading.Thread(target=work, args=(finished.set,)).start()
    finished.wait()
elif FORM == "queue":
    results = queue.Queue()
    threading.Thread(target=work, args=(lambda: results.put(1),)).start()
    results.get()
elif FORM == "child_output":
    subprocess.check_output([sys.executable, __file__, "child"])
else:
    asyncio.run(wait_for_task())
