# A server's handlers wait for clients that have nothing to say. Each has a callback that closes its connection when it
# ends, as asyncio's own have in Python 3.12, and through that callback it can reach the future that it awaits.
# expect: healthy
# progress: idle
# marks: 1
import asyncio
import socket

import hang


class Session:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def close(self, _task):
        self.writer.close()


async def answer(reader, writer):
    asyncio.current_task().add_done_callback(Session(reader, writer).close)
    while request := await reader.readline():
        writer.write(request)


async def serve():
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    clients = [socket.create_connection(server.sockets[0].getsockname()) for _ in range(2)]
    for client in clients:
        client.sendall(b"hello\n")
    hang.steady()
    await server.serve_forever()


asyncio.run(serve())
