# Two DeepSpeed ranks train with ZeRO-3, validate, and save a checkpoint that rank 0 copies to slow storage. With
# `build`, they first need a C++ extension that nobody has built yet: one rank compiles it, and the other waits.
# expect: healthy
# marks: 2
# variants: train build
# torch: 2.1
# needs: deepspeed
# matrix: only
import itertools
import os
import pathlib
import sys
import time

if "RANK" not in os.environ:
    os.environ.update(DS_ACCELERATOR="cpu", TORCH_EXTENSIONS_DIR=os.path.abspath("extensions"), MAX_JOBS="1")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    os.execv(sys.executable, [*torchrun, __file__, sys.argv[1]])
import deepspeed
import torch

import hang
import slow_storage

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Plain Gloo.
BUILD = sys.argv[1] == "build"
deepspeed.init_distributed()
model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(3)))
if BUILD:
    hang.steady()
optimizer = (deepspeed.ops.adam.DeepSpeedCPUAdam if BUILD else torch.optim.AdamW)(model.parameters())
config = {
    "train_micro_batch_size_per_gpu": 12,
    "zero_allow_untested_optimizer": True,
    "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": 10000},
}
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
for epoch in itertools.count():
    engine.train()
    for _ in range(5):
        engine.backward(engine(torch.randn(12, 16)).square().mean())
        engine.step()
    if epoch == 0 and not BUILD:
        hang.steady()
    engine.eval()
    with torch.no_grad():
        for _ in range(12):
            engine(torch.randn(12, 16))
            time.sleep(0.2)  # Stands for the time on a GPU.
    engine.save_checkpoint("out", "last")
    if engine.global_rank == 0:
        slow_storage.write("copy.pt", b"".join(path.read_bytes() for path in pathlib.Path("out/last").iterdir()))
