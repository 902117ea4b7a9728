# The driver waits far past the threshold for a task that works steadily, and for another that is queued behind it.
# expect: healthy
# marks: 1
# needs: ray
# matrix: only
import os
import time

import hang
import ray


@ray.remote(num_cpus=2)
def train():
    hang.steady()
    for step in range(100000):
        time.sleep(0.05)
    return step


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=os.getcwd())
first, second = train.remote(), train.remote()
ray.get(second)
