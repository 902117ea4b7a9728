# Each actor keeps a CPU for life, and there are more actors than CPUs. The first ones answer, and the rest never start.
# After https://github.com/ray-project/ray/issues/1734
# expect: stall
# certainty: inferred
# advice: lists the requests that cannot be
# marks: 1
# says: not been scheduled
# needs: ray
# matrix: only
import os

import hang
import ray


@ray.remote(num_cpus=1)
class Environment:
    def reset(self):
        return 0


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=os.getcwd())
environments = [Environment.remote() for _ in range(2)]
ray.get([environment.reset.remote() for environment in environments])
environments.append(Environment.remote())
hang.culprit()
ray.get([environment.reset.remote() for environment in environments])
