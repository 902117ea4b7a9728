# A task goes round a loop of many lines without awaiting, so the others never run. Each inspection finds it on another
# line, which is no progress.
# expect: stall
# certainty: inferred
# advice: A blocking call on an event loop's thread | It is still computing
# marks: 1
import asyncio

import hang

done = paused = failed = stale = full = False


async def watch():
    await asyncio.sleep(0.1)
    hang.culprit(line=False)
    while not done:
        if paused:
            continue
        if failed:
            break
        if stale:
            continue
        if full:
            break


async def beat():
    while True:
        await asyncio.sleep(0.05)


async def main():
    await asyncio.gather(watch(), beat())


asyncio.run(main())
