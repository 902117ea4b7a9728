# Logging the gradient's median takes about as long as training. No tool can know that it is needless, but it must show.
# expect: shown
# marks: 1
# modes: slow
# torch: 2.1
import itertools

import hang
import torch

torch.set_num_threads(1)
model = torch.nn.Linear(1024, 1024)
for step in itertools.count():
    model(torch.randn(256, 1024)).square().mean().backward()
    if step == 2:
        hang.culprit()
    median = model.weight.grad.abs().median().item()
