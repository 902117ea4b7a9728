# A notebook's kernel runs a cell that trains without printing and saves to slow storage, while its client waits for
# the cell. With `idle`, it has run a cell, keeps the DataLoader's worker, and waits for a user who has gone away.
# expect: healthy
# marks: 1
# variants: cell idle
# still in idle: yes
# torch: 2.1
# needs: ipykernel jupyter_client
# matrix: only
import sys

from jupyter_client.manager import start_new_kernel

import hang

SETUP = """
import pickle, time, torch, slow_storage
model = torch.nn.Linear(8, 1)
loader = torch.utils.data.DataLoader(torch.randn(120, 8), 4, num_workers=1, persistent_workers=True)
for batch in loader:
    model(batch).sum().backward()
"""
TRAIN = """
for batch in loader:
    model(batch).sum().backward()
    time.sleep(0.1)
slow_storage.write("model.pkl", pickle.dumps(model.state_dict()))
"""


def run(cell):
    assert client.execute_interactive(cell)["content"]["status"] == "ok"


manager, client = start_new_kernel(startup_timeout=120)
run(SETUP)
hang.steady()
if sys.argv[1] == "idle":
    manager.provisioner.process.wait()
while True:
    run(TRAIN)
