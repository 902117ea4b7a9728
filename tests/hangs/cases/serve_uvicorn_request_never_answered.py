# A server accepts a request and never answers it, while its event loop turns and /health answers. The handler awaits an
# event that nothing sets, with or without a middleware around it, or it is no coroutine and reads an empty queue.
# expect: stall
# certainty: inferred
# advice: has accepted a request and has not begun to answer it
# marks: 1
# variants: event middleware thread
# needs: fastapi uvicorn
import asyncio
import queue
import sys

import hang
import http_client

http_client.start(8123, ["/thread" if sys.argv[1] == "thread" else "/event"])

import fastapi
import uvicorn

app, loaded, replicas = fastapi.FastAPI(), asyncio.Event(), queue.Queue()


@app.get("/health")
async def health():
    return "ok"


@app.get("/event")
async def score():
    hang.culprit()
    await loaded.wait()


@app.get("/thread")
def score_on_a_replica():
    hang.culprit()
    return replicas.get()


async def pass_on(request, call_next):
    return await call_next(request)


if sys.argv[1] == "middleware":
    app.middleware("http")(pass_on)
uvicorn.run(app, port=8123)
