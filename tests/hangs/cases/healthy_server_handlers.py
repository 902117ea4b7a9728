# A job's own server answers one client slowly but steadily, and keeps another waiting for news that it subscribed to.
# expect: healthy
# variants: requests subscriber
# marks: 1
import asyncio
import itertools
import multiprocessing
import socket
import sys

import hang


async def answer(reader, writer):
    while request := await reader.readline():
        if request == b"subscribe\n":
            await news.get()
        await asyncio.sleep(0.7)
        writer.write(request)


async def serve(listener):
    global news
    news = asyncio.Queue()
    await (await asyncio.start_server(answer, sock=listener)).serve_forever()


listener = socket.create_server(("127.0.0.1", 0))
multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(serve(listener)), daemon=True).start()
stream = socket.create_connection(listener.getsockname()).makefile("rwb", 0)
hang.steady()
for number in itertools.count():
    stream.write(b"subscribe\n" if sys.argv[1] == "subscriber" else b"%d\n" % number)
    stream.readline()
