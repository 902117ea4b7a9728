"""Sends prompts from several asyncio tasks to a server of streams in another process."""

import asyncio
import multiprocessing
import socket
import sys

STEPS, PAUSE, CLIENTS = int(sys.argv[1]), float(sys.argv[2]), 3


async def serve(listener):
    model_lock = asyncio.Lock()

    async def answer(reader, writer):
        while request := await reader.readline():
            async with model_lock:
                await asyncio.sleep(PAUSE)
                reply = request.upper()
            writer.write(reply)
            await writer.drain()
        writer.close()

    server = await asyncio.start_server(answer, sock=listener)
    await server.serve_forever()


def run_server(listener):
    asyncio.run(serve(listener))


async def ask(address, prompts):
    reader, writer = await asyncio.open_connection(*address)
    while True:
        prompt = await prompts.get()
        writer.write(prompt.encode() + b"\n")
        await writer.drain()
        reply = await reader.readuntil()
        print(reply.decode().strip())
        prompts.task_done()


async def ask_all(address):
    prompts = asyncio.Queue(4)
    clients = [asyncio.create_task(ask(address, prompts)) for _ in range(CLIENTS)]
    for number in range(STEPS):
        await prompts.put(f"prompt {number}")
    await prompts.join()
    for client in clients:
        client.cancel()


def main():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        multiprocessing.Process(target=run_server, args=(listener,), daemon=True).start()
    asyncio.run(ask_all(address))


if __name__ == "__main__":
    main()
