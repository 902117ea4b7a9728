# Every batch has a new width, so torch.compile compiles the model again at every step. In the variant `warms_up` there
# are only three widths, and the last two come while the recording begins.
# expect: slow
# expect in warms_up: healthy
# marks: 1
# cause: compile
# says in always: has compiled forward\(\) of .*slow_recompiles.py.*guard.*size mismatch
# variants: always warms_up
# modes: slow
# torch: 2.6
import itertools
import sys

import hang
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Conv1d(8, 8, 3) for _ in range(6)))

    def forward(self, batch):
        return self.layers(batch).square().mean()


torch.set_num_threads(1)
torch._dynamo.config.cache_size_limit = torch._dynamo.config.accumulated_cache_size_limit = 10_000
model = torch.compile(Model(), dynamic=False, backend="aot_eager")
for step in itertools.count():
    batch = torch.randn(8, 8, 48 + (step if sys.argv[1] == "always" else min(step // 200, 2)))
    if step == 2:
        hang.culprit()
    loss = model(batch)
    loss.backward()
