# Decoding a batch takes each rank's only worker longer than a step takes, so all ranks wait alike.
# expect: slow
# marks: 2
# cause: input
# modes: slow
# matrix: only
# torch: 2.1
import time

import hang
import torch
import training


class Images(torch.utils.data.IterableDataset):
    def __iter__(self):
        hang.culprit()
        while not time.sleep(0.07): yield torch.ones(4, 64)


def main(rank):
    net = training.model()
    for batch in torch.utils.data.DataLoader(Images(), None, num_workers=1):
        training.step(net, batch)


training.launch(main, 2)
