# Between two epochs, the loop waits for a background thread that compresses a large checkpoint. The DataLoader's
# persistent workers have nothing to do meanwhile.
# expect: healthy
# progress: moving
# marks: 1
# torch: 2.1
import concurrent.futures
import lzma

import torch

import hang


def save(state, path):
    with lzma.open(path, "wb") as file:
        torch.save(state, file)


state = {f"layer{n}": torch.randn(2048, 2048) for n in range(16)}
loader = torch.utils.data.DataLoader(range(64), batch_size=8, num_workers=2, persistent_workers=True)
with concurrent.futures.ThreadPoolExecutor(1) as saver:
    for epoch in range(3):
        print(sum(batch.sum() for batch in loader))
        saved = saver.submit(save, state, "checkpoint.pt.xz")
        if epoch == 0:
            hang.steady()
        saved.result()
