# Two asyncio tasks (a weight update and a request) take two asyncio.Locks in opposite order.
# expect: deadlock
# certainty: inferred
# advice: Take these locks in the same
# marks: 1
import asyncio
import hang


async def update_weights(model, cache):
    async with model:
        await asyncio.sleep(0.1)
        async with cache:
            pass


async def generate(model, cache):
    async with cache:
        await asyncio.sleep(0.2)
        hang.culprit(line=False)
        async with model:
            pass


async def main():
    model, cache = asyncio.Lock(), asyncio.Lock()
    await asyncio.gather(update_weights(model, cache), generate(model, cache))


asyncio.run(main())
