# Shards are resampled without end, and a filter drops every sample that lacks a caption. No sample has one, so the
# DataLoader's worker reads the shards again and again and never gives a batch.
# expect: stall
# never: checkpoint
# certainty: inferred
# advice: It is doing I/O
# matrix: only
# marks: 2
# needs: webdataset
# torch: 2.1
import torch
import webdataset

import hang

for shard in range(2):
    with webdataset.TarWriter(f"shard-{shard}.tar") as writer:
        for n in range(200):
            writer.write({"__key__": f"{shard}-{n}", "bin": bytes(900), "cls": n % 10})


def has_caption(sample):
    return "txt" in sample


def start_worker(_):
    hang.culprit(line=False)


samples = webdataset.WebDataset("shard-{0..1}.tar", resampled=True, shardshuffle=False).select(has_caption)
loader = torch.utils.data.DataLoader(samples.to_tuple("bin", "txt"), 8, num_workers=1, worker_init_fn=start_worker)
hang.waiter()
for images, captions in loader:
    print(captions)
