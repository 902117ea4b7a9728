# A storage client runs its coroutines on an event loop in a background thread, which the parent started when it listed
# the files. Forked DataLoader workers inherit the loop but not its thread, and wait for their reads a second at a time.
# expect: abandoned
# certainty: inferred
# advice: A fork copies an event loop
# marks: 4
# says: fork
# torch: 1.13
import asyncio
import threading

import torch

import hang


class Bucket:
    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, name="storage-io", daemon=True)
        self.thread.start()

    def call(self, coroutine):
        finished = threading.Event()
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        future.add_done_callback(lambda _: finished.set())
        while not finished.wait(1):
            pass
        return future.result()

    async def names(self):
        hang.gone()  # Alive in the parent, gone in the workers.
        return [f"sample-{n}" for n in range(64)]

    async def read(self, name):
        await asyncio.sleep(0.001)
        return name.encode()[:8]


class Samples(torch.utils.data.Dataset):
    def __init__(self, bucket):
        self.bucket, self.names = bucket, bucket.call(bucket.names())

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        hang.suspect()
        return torch.tensor(list(self.bucket.call(self.bucket.read(self.names[index]))))


loader = torch.utils.data.DataLoader(Samples(Bucket()), batch_size=4, num_workers=2, multiprocessing_context="fork")
hang.waiter()
for batch in loader:
    print(batch.sum())
