# The job's server is killed. The task that talks to it dies of the lost connection, which nobody sees, and the main
# task waits for ever for room in its queue.
# expect: abandoned
# certainty: inferred
# advice: died of
# marks: 1
import asyncio
import multiprocessing
import os
import signal
import socket

import hang


def serve(listener):
    connection, _ = listener.accept()
    for _ in range(3):
        connection.sendall(connection.recv(64))
    hang.gone()
    os.kill(os.getpid(), signal.SIGKILL)


async def ask(address, prompts):
    reader, writer = await asyncio.open_connection(*address)
    while True:
        writer.write(await prompts.get())
        await reader.readuntil()


async def main(address):
    prompts = asyncio.Queue(2)
    client = asyncio.create_task(ask(address, prompts))
    for number in range(20):
        await prompts.put(b"%d\n" % number)
    client.cancel()


with socket.create_server(("127.0.0.1", 0)) as listener:
    address = listener.getsockname()
    multiprocessing.get_context("fork").Process(target=serve, args=(listener,)).start()
asyncio.run(main(address))
