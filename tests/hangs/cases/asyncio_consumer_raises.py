# One of two consumers raises on an item. The other finishes the rest, and the producer's join() never returns.
# expect: abandoned
# certainty: inferred
# advice: goes unseen until the task is awaited
# says: task "Task-2".* died of ZeroDivisionError
# ids: lost
# marks: 1
import asyncio

import hang


async def average(batches):
    while True:
        batch = await batches.get()
        if not batch:
            hang.gone()
        print(sum(batch) / len(batch))
        batches.task_done()


async def main():
    batches = asyncio.Queue()
    consumers = [asyncio.create_task(average(batches)) for _ in range(2)]
    for batch in ([1], [], [2, 3]):
        await batches.put(batch)
    await batches.join()
    for consumer in consumers:
        consumer.cancel()


asyncio.run(main())
