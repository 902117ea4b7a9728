# The training code is itself installed in site-packages, and started with `python -m`. Rank 0 reduces a metric alone.
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# marks: 3
# torch: 2.1
# matrix: only
import os
import sys
from pathlib import Path
package = Path("env/lib/python3.11/site-packages/acme_train").resolve()
package.mkdir(parents=True)
(package / "__init__.py").touch()
(package / "loop.py").write_text('''
import hang, torch, torch.distributed as dist
def train(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=3)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    for step in range(9):
        loss = model(torch.ones(8)).sum()
        loss.backward()
    if rank == 0:
        hang.culprit(0)
        dist.all_reduce(loss.detach())
    hang.waiter(rank)
    dist.barrier()
''')
Path("acme-train").write_text('''import os, torch.multiprocessing as mp
from acme_train.loop import train
def main(rank):
    train(rank, os.getcwd())
mp.start_processes(main, nprocs=3, start_method="fork")
''')
(package / "__main__.py").write_text(Path("acme-train").read_text())
os.environ["PYTHONPATH"] += f":{package.parent}"
os.execv(sys.executable, [sys.executable, "-m", "acme_train"])
