# The driver does not come back from cuInit, as after a timeout of the GPU's firmware.
# expect: stall
# certainty: inferred
# advice: The driver has not started
# marks: 1
# says: the GPU's driver to start
# torch: 2.5
# gpu: stand-in
import gpu_job
import hang
import torch

gpu_job.faults.standInHoldDriver()
hang.culprit()
torch.cuda.is_available()
