# One process reads its loss in every step, and only then prepares the next batch, while its GPU has nothing to do. In
# the variant `seldom` it reads the loss in one step of ten, and in `brief` it has next to nothing to prepare.
# expect: slow
# expect in seldom: healthy
# expect in brief: healthy
# marks: 1
# cause: device
# says in always: In every step this line waits until the GPU has finished
# variants: always seldom brief
# modes: slow
# torch: 2.5
# gpu: stand-in
import itertools
import time

import gpu_job
import hang
import torch


class Model(gpu_job.Scale):
    def forward(self, x):
        gpu_job.compute(0.08)
        time.sleep(0.002)  # As long as it takes to launch a real model's kernels.
        return super().forward(x)


model, x = Model().cuda(), torch.ones(64, device="cuda")
for step in itertools.count():
    time.sleep(0.002 if gpu_job.variant == "brief" else 0.06)
    output = model(x)
    output.backward(x)
    if step == 2:
        hang.culprit()
    loss = output[0].item() if gpu_job.variant != "seldom" or step % 10 == 0 else None
