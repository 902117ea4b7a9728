# The trainer holds a re-entrant lock around backward(), and a gradient hook takes it too. That works
# until checkpoints nest more than 60 deep: the engine then runs the hook on one of its own threads.
# expect: deadlock
# certainty: inferred
# advice: Release the lock before waiting for a
# marks: 2
# says: worker that runs AccumulateGrad
# torch: 1.13
import threading

import torch
from torch.utils.checkpoint import checkpoint

import hang

stats_lock, norms = threading.RLock(), []
cell, head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)


def unroll(state, steps):
    if steps == 0:
        return head(state)
    return checkpoint(unroll, cell(state).tanh(), steps - 1, use_reentrant=True)


def record_norm(grad):
    if threading.current_thread() is not threading.main_thread():
        hang.culprit()
    with stats_lock:
        norms.append(grad.norm().item())


head.weight.register_hook(record_norm)
for length in (8, 32, 64):
    loss = unroll(torch.ones(4, requires_grad=True), length).sum()
    with stats_lock:
        if length > 60:
            hang.culprit()
        loss.backward()
