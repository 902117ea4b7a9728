# An example is run once with a world size of two, as if that would start the second rank too.
# After https://github.com/pytorch/pytorch/issues/8091
# expect: stall
# certainty: inferred
# advice: No other rank is in sight
# marks: 1
# never: is not running
# torch: 1.13
import os
from datetime import timedelta

import hang
import torch.distributed as dist

hang.culprit(0)
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", timedelta(hours=1), 2, 0)
