# A job starts a server and sends it requests over several connections. The handler of one gets stuck, while the server
# goes on listening and its other handlers wait for more.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# variants: tasks threads
# marks: 2
import asyncio
import multiprocessing
import socket
import socketserver
import sys
import time

import hang


async def answer(reader, writer):
    while request := await reader.readline():
        if request == b"7\n":
            hang.culprit()
            await asyncio.sleep(3600)
        writer.write(request)


async def serve_tasks(listener):
    await (await asyncio.start_server(answer, sock=listener)).serve_forever()


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while request := self.rfile.readline():
            if request == b"7\n":
                hang.culprit()
                time.sleep(3600)
            self.wfile.write(request)


server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
serve = server.serve_forever if sys.argv[1] == "threads" else lambda: asyncio.run(serve_tasks(server.socket))
multiprocessing.get_context("fork").Process(target=serve, daemon=True).start()
streams = [socket.create_connection(server.server_address).makefile("rwb", 0) for _ in range(3)]
hang.waiter()
for number in range(9):
    streams[number % 3].write(b"%d\n" % number)
    streams[number % 3].readline()
