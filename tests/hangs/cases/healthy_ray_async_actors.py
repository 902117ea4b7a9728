# The driver waits for an async actor, which works, or awaits an event that a busy task will set.
# expect: healthy
# progress: moving
# marks: 1
# needs: ray
# matrix: only
# variants: works awaits
import asyncio
import itertools
import os
import sys
import time

import hang
import ray


@ray.remote(num_cpus=0)
class Rollouts:
    def __init__(self):
        self.weights_loaded = asyncio.Event()

    async def works(self):
        for step in itertools.count():
            await asyncio.sleep(0.05)
            if step == 5:
                hang.steady()

    async def awaits(self):
        await self.weights_loaded.wait()

    async def loaded(self):
        self.weights_loaded.set()


@ray.remote
def load(rollouts):
    for shard in range(1_000_000):
        time.sleep(0.05)
        if shard == 5:
            hang.steady()
    rollouts.loaded.remote()


ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1",
         _temp_dir=os.getcwd())
rollouts = Rollouts.remote()
if sys.argv[1] == "awaits":
    loading = load.remote(rollouts)
ray.get(getattr(rollouts, sys.argv[1]).remote())
