# RLHF-style Ray actors: the trainer ray.get()s a rollout, whose actor ray.get()s the trainer's weights.
# expect: deadlock
# certainty: inferred
# advice: An actor runs one call at
# marks: 3
# torch: 2.1
# needs: ray
import os
import time

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
import hang
import ray

HEALTHY = "HEALTHY" in os.environ


@ray.remote(num_cpus=0)
class Trainer:
    def __init__(self):
        import torch

        self.model = torch.nn.Linear(8, 8)

    def weights(self):
        return self.model.state_dict()

    def step(self, me, rollout, stale):
        if stale:
            hang.culprit()
            return ray.get(rollout.generate.remote(me, True))
        return ray.get(rollout.generate.remote(me, False))


@ray.remote(num_cpus=0)
class Rollout:
    def generate(self, trainer, stale):
        time.sleep(0.2)
        if stale:
            hang.culprit()
            ray.get(trainer.weights.remote())
        return 1


ray.init(
    num_cpus=1,
    include_dashboard=False,
    object_store_memory=80 << 20,
    _node_ip_address="127.0.0.1",
    _temp_dir=os.getcwd(),
)
trainer, rollout = Trainer.remote(), Rollout.remote()
for step in range(60):
    stale = step == 3 and not HEALTHY
    if stale:
        hang.waiter()
    ray.get(trainer.step.remote(trainer, rollout, stale))
