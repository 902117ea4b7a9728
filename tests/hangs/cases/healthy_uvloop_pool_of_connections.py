# Forty tasks on uvloop share aiohttp's two connections to a service that is not in the job. The last waits for a
# connection for several thresholds, while the others are answered one after another.
# expect: healthy
# marks: 1
# needs: aiohttp uvloop
# matrix: only
import asyncio
import http.server
import time

import aiohttp
import uvloop

import hang
import outside


class Service(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(0.5)
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


async def score(client, sample):
    async with client.get(f"/{sample}") as response:
        return await response.read()


async def main(address):
    async with aiohttp.ClientSession(address, connector=aiohttp.TCPConnector(limit=2)) as client:
        hang.steady()
        while True:
            await asyncio.gather(*(score(client, sample) for sample in range(40)))


with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
    outside.start(server.serve_forever)
uvloop.run(main(f"http://127.0.0.1:{server.server_port}"))
