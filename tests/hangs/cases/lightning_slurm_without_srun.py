# A batch script asks Slurm for two tasks but starts Python without srun. Lightning sees Slurm's variables, starts no
# second process itself, and the only rank waits for one that nobody will start.
# expect: abandoned
# certainty: inferred
# advice: Start the script with srun
# says: rank 1 was never started
# never: dmesg|why that rank ended
# marks: 2
# torch: 2.1
# needs: lightning
# matrix: only
import os
import sys

if "SLURM_JOB_ID" not in os.environ:
    slurm = dict(JOB_ID="4242", JOB_NAME="train", NTASKS="2", NTASKS_PER_NODE="2", NNODES="1", PROCID="0", LOCALID="0",
                 NODEID="0", NODELIST="127.0.0.1")
    os.execve(sys.executable, [sys.executable, __file__], os.environ | {f"SLURM_{k}": v for k, v in slurm.items()})
import hang
import lightning as L
import torch
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 1)

    def training_step(self, batch, step):
        return self.net(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = L.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, logger=False)
hang.gone(1)  # It was never started.
hang.waiter(0)
trainer.fit(Model(), DataLoader(torch.randn(160, 8), batch_size=4))
