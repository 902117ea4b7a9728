# One sample is a lazily decoded image whose file is cut short, so it raises only when the worker's queue pickles it.
# The feeder thread prints the error and drops the batch. Both workers are alive and idle, and the trainer waits for it.
# expect: stall
# certainty: inferred
# advice: The worker has finished that batch
# marks: 2
# says: pickl
# torch: 1.13
import torch

import hang


class LazyImage:
    def __init__(self, damaged):
        self.damaged = damaged

    def __getstate__(self):
        if self.damaged:
            raise OSError("the image ends early")
        return {"damaged": False}


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if index == 21:
            hang.culprit(line=False)
        return LazyImage(damaged=index == 21)


loader = torch.utils.data.DataLoader(Images(), 4, num_workers=2, collate_fn=list, multiprocessing_context="fork")
for step, batch in enumerate(loader):
    if step == 4:
        hang.waiter()
