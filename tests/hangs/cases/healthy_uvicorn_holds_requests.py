# A server holds requests for longer than the threshold, and rightly: a stream of events, a long poll, and a queue of
# requests that a batching task works through.
# expect: healthy
# marks: 1
# variants: stream long_poll queued
# needs: fastapi uvicorn
import asyncio
import contextlib
import itertools
import sys

import http_client

http_client.start(8123, [f"/{sys.argv[1]}"] * 12, steady=True)

import fastapi
import uvicorn

news, requests = asyncio.Queue(), asyncio.Queue()


async def run_batches():
    for number in itertools.count():
        answer = await requests.get()
        await asyncio.sleep(0.5)
        answer.set_result(number)


@contextlib.asynccontextmanager
async def lifespan(_):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(run_batches())
        yield


app = fastapi.FastAPI(lifespan=lifespan)


@app.get("/health")
async def health():
    return "ok"


@app.get("/stream")
async def stream():
    async def events():
        while True:
            yield await news.get()

    return fastapi.responses.StreamingResponse(events())


@app.get("/long_poll")
async def long_poll():
    return await asyncio.wait_for(news.get(), 600)


@app.get("/queued")
async def queued():
    await requests.put(answer := asyncio.get_running_loop().create_future())
    return await answer


uvicorn.run(app, port=8123)
