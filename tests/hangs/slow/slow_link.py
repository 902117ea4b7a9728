# The ranks are even, and their gradients go over a link of 20 Mbit/s.
# expect: slow
# marks: 2
# cause: network
# modes: slow
# matrix: only
# torch: 2.1
import itertools
import subprocess

import hang
import torch
import training


def main(rank):
    net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1024))
    for step in itertools.count():
        training.step(net)
        if step == 2:
            hang.steady()


subprocess.run("tc qdisc add dev lo root tbf rate 20mbit burst 70kb limit 8mb".split(), check=True)
training.launch(main, 2)
