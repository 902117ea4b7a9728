# An actor asks for a GPU that the cluster lacks. The worker that has spilled objects to disk has no part in that.
# expect: stall
# certainty: inferred
# advice: lists the requests that cannot be
# marks: 1
# bpf: needed
# needs: ray
# matrix: only
import os

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
import hang
import ray


@ray.remote(num_gpus=1)
class Rollout:
    def ready(self):
        return True


ray.init(num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1",
         _temp_dir=os.getcwd())
shards = [ray.put(bytes(30 << 20)) for _ in range(4)]
rollout = Rollout.remote()
hang.culprit()
ray.get(rollout.ready.remote())
