# The second node of a job was given localhost as its master's address.
# expect: stall
# certainty: inferred
# advice: The first node should serve that, so check
# marks: 1
# says: It has not reached the store at localhost:29500
# torch: 2.1
import hang
from torch.distributed import run

hang.culprit()
run.main(["--nnodes=2", "--node-rank=1", "--master-addr=127.0.0.1", __file__])
