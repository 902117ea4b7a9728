# Nearly all of each step is spent in one node, so every look finds the thread there, at the same addresses.
# Each backward pass is a new one, though.
# expect: healthy
# marks: 1
# torch: 1.13
import itertools
import time

import torch

import hang

weight = torch.ones(4, requires_grad=True)
weight.register_hook(lambda _: time.sleep(0.4))
for step in itertools.count():
    (weight * 2).sum().backward()
    if step == 1:
        hang.steady()
