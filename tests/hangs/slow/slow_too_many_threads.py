# One process computes with sixteen threads on two CPUs. In the variant `fitting` it has one thread for each.
# expect: slow
# expect in fitting: healthy
# marks: 1
# cause: cpu
# says in crowded: 16 busy threads share 2 CPUs
# variants: crowded fitting
# modes: slow
# torch: 2.1
import itertools
import os
import sys

import hang
import torch

os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
torch.set_num_threads(16 if sys.argv[1] == "crowded" else 2)
model = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(64, 4, 256, 0, batch_first=True) for _ in range(4)))
for step in itertools.count():
    model(torch.randn(8, 64, 64)).square().mean().backward()
    if step == 2:
        hang.culprit(line=False)
