# The data's mount goes away, and the usual loop that skips a bad sample never returns. Its variables keep changing.
# expect: stall
# says: FileNotFoundError|ENOENT|No such file
# certainty: inferred
# advice: Find the cause of that error
# marks: 1
# torch: 1.13
import random

import hang
import torch


class Images(torch.utils.data.Dataset):
    root = None

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        while True:
            try:
                if self.root:
                    open(f"{self.root}/{index}.jpg", "rb").close()
                return torch.randn(8)
            except OSError:
                index = random.randrange(len(self))


images, model = Images(), torch.nn.Linear(8, 1)
for step, batch in enumerate(torch.utils.data.DataLoader(images, 4)):
    model(batch).sum().backward()
    if step == 20:
        images.root = "unmounted"
        hang.culprit(line=False)
