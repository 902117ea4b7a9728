# An environment server loses one request, and goes on polling for more. Its client awaits the answer for ever. Both
# are as they would be with nothing to do, so the report can only show them.
# After https://github.com/PrimeIntellect-ai/verifiers/pull/921
# expect: shown
# expect in daemon: healthy
# marks: 2
# needs: zmq
import asyncio
import multiprocessing

import hang
import zmq
import zmq.asyncio


async def serve():
    socket = zmq.asyncio.Context().socket(zmq.ROUTER)
    socket.bind("ipc://environment")
    while True:
        client, request = await socket.recv_multipart()
        if request == b"3":
            hang.suspect()
        else:
            await socket.send_multipart([client, request])


async def roll_out():
    socket = zmq.asyncio.Context().socket(zmq.DEALER)
    socket.connect("ipc://environment")
    hang.suspect()
    for step in range(8):
        await socket.send(b"%d" % step)
        await socket.recv()


multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(serve())).start()
asyncio.run(roll_out())
