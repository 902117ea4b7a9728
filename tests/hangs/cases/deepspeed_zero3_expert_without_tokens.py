# DeepSpeed ZeRO-3 gathers each expert's weights when the expert is called. In one step rank 1 routes no token to the
# last expert and skips it, so the ranks' gathers no longer pair up. The block should be a ZeRO-3 leaf module.
# expect: mismatch
# certainty: proven
# advice: the same collective calls in the same order
# never: Only some ranks are inside backward|run out of batches
# marks: 2
# torch: 2.1
# needs: deepspeed
# matrix: only
import os
import sys

if "RANK" not in os.environ:
    os.environ["DS_ACCELERATOR"] = "cpu"
    os.execv(
        sys.executable,
        [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", __file__],
    )
import deepspeed
import hang
import torch

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Plain Gloo, and no compiler.
RANK, EXPERTS, BAD_STEP = int(os.environ["RANK"]), 3, 3


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(EXPERTS))

    def forward(self, tokens, routes):
        mixed = torch.zeros_like(tokens)
        for index in routes.unique().tolist():
            mixed[routes == index] = self.experts[index](tokens[routes == index])
        return mixed


model = Experts()
config = {
    "train_micro_batch_size_per_gpu": 12,
    "zero_allow_untested_optimizer": True,
    "zero_optimization": {
        "stage": 3,
        "stage3_param_persistence_threshold": 0,
        "stage3_prefetch_bucket_size": 0,
        "stage3_max_reuse_distance": 0,
        "reduce_bucket_size": 10000,
    },
}
engine, *_ = deepspeed.initialize(
    model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config, dist_init_required=True
)
for step in range(100):
    routes = torch.arange(12) % (EXPERTS - 1 if (step, RANK) == (BAD_STEP, 1) else EXPERTS)
    if step == BAD_STEP:
        hang.suspect(RANK)
    loss = engine(torch.randn(12, 16), routes).square().mean()
    engine.backward(loss)
    engine.step()
