# A task asks for a placement group that needs the resource which the task itself holds.
# After https://github.com/ray-project/ray/issues/28160
# expect: stall
# certainty: inferred
# advice: lists the requests that cannot be
# marks: 2
# says: not been scheduled
# needs: ray
# matrix: only
import os

import hang
import ray


@ray.remote(resources={"licence": 1})
def manage():
    group = ray.util.placement_group([{"licence": 1}])
    hang.culprit()
    ray.get(group.ready())


options = {"include_dashboard": False, "object_store_memory": 80 << 20, "_temp_dir": os.getcwd()}
ray.init(num_cpus=2, resources={"licence": 1}, **options)
hang.waiter()
ray.get(manage.remote())
