# A checkpoint store's blocking method sends a coroutine to the store's loop and waits for the result. It is called
# from a coroutine on that very loop, which therefore never gets to run it. The loop's executor thread is idle.
# expect: deadlock
# certainty: inferred
# advice: The call blocks the very event
# marks: 1
# says: event loop
import asyncio

import hang


class Checkpoints:
    def __init__(self):
        self.loop, self.saved = asyncio.get_running_loop(), {}

    async def save_async(self, key, state):
        await asyncio.to_thread(self.saved.__setitem__, key, state)

    async def load_async(self, key):
        return await asyncio.to_thread(self.saved.get, key)

    def load(self, key):
        hang.culprit()
        return asyncio.run_coroutine_threadsafe(self.load_async(key), self.loop).result()


async def main():
    store = Checkpoints()
    await store.save_async("run", {"step": 3})
    print(store.load("run"))


asyncio.run(main())
