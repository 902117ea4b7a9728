# An inference engine starts, on first use, a task that hands out its model process's replies. The first asyncio.run()
# ends that task with its loop. In the second, the reply arrives but nothing reads it, so the await never completes.
# expect: stall
# certainty: inferred
# advice: No live task can end that
# marks: 1
import asyncio
import multiprocessing
import socket

import hang


def serve_model(link):
    while prompt := link.recv(1024):
        link.sendall(prompt.upper())


class Engine:
    def __init__(self):
        self.link, far = socket.socketpair()
        multiprocessing.get_context("fork").Process(target=serve_model, args=(far,), daemon=True).start()
        far.close()
        self.link.setblocking(False)
        self.dispatcher = self.answer = None

    async def dispatch(self):
        while True:
            reply = await asyncio.get_running_loop().sock_recv(self.link, 1024)
            self.answer.set_result(reply)

    async def generate(self, prompt):
        self.answer = asyncio.get_running_loop().create_future()
        if self.dispatcher is None:
            self.dispatcher = asyncio.create_task(self.dispatch())
        self.link.send(prompt)
        return await self.answer


engine = Engine()
print(asyncio.run(engine.generate(b"first")))
hang.culprit(line=False)
print(asyncio.run(engine.generate(b"second")))
