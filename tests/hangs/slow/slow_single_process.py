# One process, whose DataLoader has no workers and decodes each batch in line. In the variant `cached` that is quick.
# expect: slow
# expect in cached: healthy
# marks: 1
# cause: input
# variants: decoded cached
# modes: slow
# matrix: only
# torch: 2.1
import sys

import hang
import torch
import training


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        if index == 8:
            hang.culprit()
        sum(range(500_000 if sys.argv[1] == "decoded" else 0))
        return torch.ones(64)


net = torch.nn.Linear(64, 64)
for batch in torch.utils.data.DataLoader(Images(), 4):
    training.step(net, batch)
