# torch.compile meets one new shape after another with an empty cache. Each time Dynamo traces, Inductor writes C++, and
# the main thread waits for the compiler for longer than the threshold.
# expect: healthy
# marks: 1
# torch: 2.6
# matrix: only
import itertools
import os

os.environ.update(TORCHINDUCTOR_CACHE_DIR=os.path.abspath("cache"), TORCHINDUCTOR_COMPILE_THREADS="2")
import torch
import torch._inductor.compile_fx

import hang

torch._dynamo.config.cache_size_limit = 256
model = torch.compile(
    torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.GELU(), torch.nn.LayerNorm(16)), dynamic=False
)
hang.steady()
for rows in itertools.count(2):
    model(torch.randn(rows, 16)).sum().backward()
