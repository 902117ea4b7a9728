# One task makes a blocking call on the event loop's thread, and so stops the task that sends heartbeats.
# expect: stall
# certainty: inferred
# advice: A blocking call on an event
# marks: 1
# says: event loop
# variants: asyncio uvloop
# needs: uvloop
import asyncio
import importlib
import sys
import time

import hang


async def send_heartbeats():
    while True:
        await asyncio.sleep(0.1)


async def load_model():
    await asyncio.sleep(0.3)
    hang.culprit()
    time.sleep(3600)


async def main():
    await asyncio.gather(send_heartbeats(), load_model())


importlib.import_module(sys.argv[1]).run(main())
