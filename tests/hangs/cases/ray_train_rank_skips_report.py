# One worker of Ray Train never calls report(), in which the other waits for it.
# expect: stall
# certainty: inferred
# advice: in a long sleep
# never: not been scheduled|ray status
# marks: 2
# torch: 2.1
# needs: ray
# matrix: only
import os
import time

import hang
import ray
import ray.train.torch


def loop():
    if ray.train.get_context().get_world_rank() == 0:
        hang.waiter()
        ray.train.report({"loss": 0.5})
    else:
        hang.culprit()
        time.sleep(3600)


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1",
         _temp_dir=os.getcwd())
scaling, run = ray.train.ScalingConfig(num_workers=2), ray.train.RunConfig(storage_path=os.getcwd())
ray.train.torch.TorchTrainer(loop, scaling_config=scaling, run_config=run).fit()
