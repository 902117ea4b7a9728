# A callback queued for the end of backward() enters a native library, which spins for ever on a
# busy flag that an earlier failed call left set. The only thread burns a core inside backward().
# expect: stall
# certainty: inferred
# advice: A spin lock records no owner | backward() cannot return before the callbacks that | It is still computing
# marks: 1
# says: computing.*callback.*spin_lock
# torch: 1.13
import ctypes

import torch

import hang

libc = ctypes.CDLL(None)
busy = ctypes.c_int()
libc.pthread_spin_init(ctypes.byref(busy), 0)
model = torch.nn.Linear(8, 1)


def reduce_gradients():
    if step == 3:
        hang.culprit()
    libc.pthread_spin_lock(ctypes.byref(busy))
    if not model.weight.grad.isfinite().all():
        return  # Skips the step, and forgets to unlock.
    model.weight.grad /= 2
    libc.pthread_spin_unlock(ctypes.byref(busy))


model.weight.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(reduce_gradients))
for step in range(10):
    model.zero_grad()
    scale = float("inf") if step == 2 else 1.0
    (model(torch.ones(4, 8)).sum() * scale).backward()
