# Nothing sets a future that the script waits for.
# expect: stall
# certainty: inferred
# advice: Find the code that should call its
# marks: 1
# torch: 1.13
# says: future: a torch Future
import torch

import hang

reduced = torch.futures.Future()
hang.culprit()
reduced.wait()
