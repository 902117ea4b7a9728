# A downloader first opens every image's address and means to read the bodies afterwards. Each unread response keeps a
# connection, so the request after the connector's limit is never sent. The server is sound, and is not in the job. The
# report must show that the request waits for a place in aiohttp's connector, whose connections all belong to unread
# responses.
# Report: https://github.com/aio-libs/aiohttp/issues/1623
# expect: stall
# certainty: inferred
# advice: has not given them back
# marks: 1
# says: pool|connector|limit|releas|(free|available) connection|unread
# needs: aiohttp
# matrix: only
import asyncio
import pathlib

import aiohttp

import hang
import outside

LIMIT = 4


def start_remote_host():
    for n in range(8):
        pathlib.Path(f"{n}.jpg").write_bytes(bytes(2 << 20))
    return outside.serve_files()


async def download(host):
    connector, no_deadline = aiohttp.TCPConnector(limit=LIMIT), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(host, connector=connector, timeout=no_deadline) as client:
        responses = []
        for n in range(8):
            if n == LIMIT:
                hang.culprit()
            responses.append(await client.get(f"/{n}.jpg"))
        return [await response.read() for response in responses]


print(len(asyncio.run(download(start_remote_host()))))
