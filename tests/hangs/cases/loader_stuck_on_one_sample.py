# One sample sends a worker's regular expression into backtracking. The fix starts from knowing which sample it is.
# expect: stall
# certainty: inferred
# advice: any
# why: The thread that hands over the batch before may be left waiting for the GIL, which adds a line.
# says: still computing.*\b3117\b
# marks: 2
# torch: 1.13
import re

import hang
import torch

WORDS = re.compile(r"^([a-z]+ ?)+$")


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, idx):
        text = "plain words"
        if idx == 3117:
            text = "the quick brown fox jumps over the lazy dog again and again and again and again!"
            hang.culprit(line=False)
        return bool(WORDS.match(text))


hang.waiter()
for batch in torch.utils.data.DataLoader(Texts(), 100, num_workers=1):
    pass
