# A notebook cell iterates a DataLoader whose dataset, defined in an earlier cell, reads from a silent server.
# expect: stall
# certainty: inferred
# advice: The connection is open, but
# marks: 2
# torch: 2.1
# needs: ipykernel jupyter_client
import os
import time
from jupyter_client.manager import start_new_kernel
HEALTHY = "HEALTHY" in os.environ
manager, client = start_new_kernel(startup_timeout=120)
client.execute_interactive(f"""
import hang, socket, torch, urllib.request
server = socket.create_server(("127.0.0.1", 8099))
class Remote(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, i):
        if i == 9 and not {HEALTHY}:
            hang.culprit(line=False)
            urllib.request.urlopen("http://127.0.0.1:8099/9.jpg").read()
        return torch.ones(2)
""")
client.execute_interactive("""
hang.waiter()
for batch in torch.utils.data.DataLoader(Remote(), 4, num_workers=1):
    batch.sum()
""")
time.sleep(12)
manager.shutdown_kernel()
