# Requests for embeddings are gathered into batches by a background task, which completes a future for each. It raises
# on a batch, and the callers await their futures for ever.
# After https://github.com/DeytaHQ/khora/issues/1161
# expect: stall
# certainty: inferred
# advice: No live task can end that
# marks: 1
# says: IndexError
import asyncio

import hang


class Embedder:
    def __init__(self):
        self.requests = asyncio.Queue()
        self.batcher = asyncio.create_task(self.run_batches())

    async def run_batches(self):
        while True:
            text, future = await self.requests.get()
            future.set_result([ord(text[0])])

    async def embed(self, text):
        future = asyncio.get_running_loop().create_future()
        await self.requests.put((text, future))
        return await future


async def main():
    embedder = Embedder()
    print(await embedder.embed("first"))
    hang.culprit(line=False)
    print(await embedder.embed(""))


asyncio.run(main())
