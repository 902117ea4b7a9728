# vLLM-style server: an asyncio front end awaits a reply over ZeroMQ from an engine that was OOM-killed.
# expect: abandoned
# certainty: inferred
# advice: Find why it did, and wait
# marks: 2
# torch: 2.1
# needs: zmq
import asyncio
import multiprocessing as mp
import os
import signal
import hang
import torch
import zmq
import zmq.asyncio
HEALTHY = "HEALTHY" in os.environ


def engine():
    (socket := zmq.Context().socket(zmq.PAIR)).connect("ipc://engine")
    model = torch.nn.Linear(8, 8)
    while (n := socket.recv_pyobj()) is not None:
        if n == 3 and not HEALTHY:
            hang.gone()
            os.kill(os.getpid(), signal.SIGKILL)
        socket.send_pyobj(model(torch.ones(8)).tolist())


async def generate(socket, n):
    await socket.send_pyobj(n)
    if n == 3:
        hang.waiter()
    return await socket.recv_pyobj()


async def serve():
    (socket := zmq.asyncio.Context().socket(zmq.PAIR)).bind("ipc://engine")
    for n in range(8):
        await asyncio.create_task(generate(socket, n), name=f"request-{n}")
        await asyncio.sleep(12 if n == 5 else 0.2)
    await socket.send_pyobj(None)


mp.get_context("fork").Process(target=engine, name="EngineCore").start()
asyncio.run(serve())
