# One process saves a large table after every step, in one of several ways. In the variant `once` it does so in the
# first second only, and in `seldom` for a small part of its time.
# expect: slow
# expect in once: healthy
# expect in seldom: healthy
# marks: 1
# cause: checkpoint
# says in torch: It was seen to save \d+ times in \d+ steps
# variants: torch pickle once seldom
# modes: slow
# torch: 2.1
import itertools
import pickle
import sys
import time

import hang
import torch

torch.set_num_threads(1)
variant = sys.argv[1]
model, table = torch.nn.Linear(512, 512), torch.randn(4096, 2048)
for step in itertools.count():
    model(torch.randn(1024, 512)).square().mean().backward()
    if variant == "pickle":
        with open("last.pkl", "wb") as file:
            if step == 2:
                hang.culprit()
            pickle.dump(table.numpy(), file)
    elif variant == "torch":
        if step == 2:
            hang.culprit()
        torch.save({"model": model.state_dict(), "table": table}, "last.pt")
    elif step == 2:
        hang.steady()
        until = time.monotonic() + 1.2
        while variant == "once" and time.monotonic() < until:
            torch.save(table, "first.pt")
    elif variant == "seldom" and step % 20 == 0:
        torch.save(model.state_dict(), "last.pt")
