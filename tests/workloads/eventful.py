"""Deterministic training that forks, throws and loads libraries. It prints each loss, and ends with its input."""

import _ctypes
import ctypes
import os
import select
import sys

import torch


class Fails(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        return value.clone()

    @staticmethod
    def backward(ctx, gradient):
        raise ValueError("as planned")


def step(number):
    inputs = torch.randn(16, 32)
    loss = (model(inputs) - inputs.sum(1, keepdim=True).sin()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    try:
        Fails.apply(torch.ones(1, requires_grad=True)).backward()
        sys.exit("the exception was lost")
    except ValueError:
        pass
    _ctypes.dlclose(ctypes.CDLL("libresolv.so.2")._handle)
    if number % 10 == 0:
        child = os.fork()
        if child == 0:
            os._exit(0)
        if os.waitpid(child, 0)[1] != 0:
            sys.exit("a child failed")
    return loss.item()


torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters())
steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
for number in range(steps or sys.maxsize):
    print(step(number).hex(), flush=True)
    if steps is None and select.select([sys.stdin], [], [], 0.1)[0]:
        break
