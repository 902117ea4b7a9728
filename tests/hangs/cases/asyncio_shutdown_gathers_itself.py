# A task that shuts the program down waits for all tasks, and is one of them.
# expect: deadlock
# certainty: inferred
# advice: none
# marks: 1
import asyncio

import hang


async def main():
    background = asyncio.create_task(asyncio.sleep(0.1))
    hang.culprit()
    await asyncio.gather(background, *asyncio.all_tasks())


asyncio.run(main())
