# Each request takes a connection from a pool of two, and calls a helper that takes another. Two requests at once use
# up the pool.
# After https://github.com/MagicStack/asyncpg/issues/5
# expect: deadlock
# certainty: inferred
# advice: Each holds a permit of the
# marks: 1
import asyncio

import hang


async def look_up(connections):
    async with connections:
        return "row"


async def handle(connections):
    async with connections:
        await asyncio.sleep(0.01)
        return await look_up(connections)


async def main():
    connections = asyncio.Semaphore(2)
    hang.suspect()
    await asyncio.gather(*(handle(connections) for _ in range(4)))


asyncio.run(main())
