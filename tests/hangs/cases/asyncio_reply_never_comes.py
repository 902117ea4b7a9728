# A task sends a request and awaits the reply, beside a task that ticks on. The server takes no notice of it.
# expect: stall
# certainty: inferred
# advice: The connection is open, but
# marks: 1
# says: 127\.0\.0\.1:\d+
# variants: asyncio uvloop
# needs: uvloop
import asyncio
import importlib
import socket
import sys

import hang


async def tick():
    while True:
        await asyncio.sleep(0.2)


async def main(port):
    ticker = asyncio.create_task(tick())
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /weights\n")
    hang.culprit(line=False)
    await reader.readline()
    ticker.cancel()


server = socket.create_server(("127.0.0.1", 0))
importlib.import_module(sys.argv[1]).run(main(server.getsockname()[1]))
