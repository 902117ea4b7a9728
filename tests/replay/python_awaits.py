# Waits whose providers have to be searched for, each in a process of its own, so that one recording tests them all.
# marks: 1
import asyncio
import os
import queue
import threading
import time

import hang


async def take(first, second):
    async with first:
        await asyncio.sleep(0.01)
        async with second:
            pass


async def lock_order():
    model, cache = asyncio.Lock(), asyncio.Lock()
    await asyncio.gather(take(model, cache), take(cache, model))


async def forgotten_future():
    await asyncio.get_running_loop().create_future()


def produce(batches):
    batches.put({}["batch"])


def dead_producer():
    batches = queue.Queue()
    producer = threading.Thread(target=produce, args=(batches,), name="producer")
    producer.start()
    batches.get()


for program in (lambda: asyncio.run(lock_order()), lambda: asyncio.run(forgotten_future()), dead_producer):
    if os.fork() == 0:
        program()
hang.steady()
time.sleep(1e6)
