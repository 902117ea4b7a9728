# Trainer under torchrun evaluates and saves every few steps. Rank 0 then copies the weights to slow storage, while
# rank 1 waits in the next step. The evaluation and the copy both outlast the threshold.
# expect: healthy
# marks: 2
# torch: 2.1
# needs: transformers accelerate
# matrix: only
import os
import pathlib
import sys
import time

if "RANK" not in os.environ:
    os.execv(
        sys.executable,
        [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", __file__],
    )
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

import hang
import slow_storage

STEPS = 5


class Phases(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == STEPS:
            hang.steady()

    def on_prediction_step(self, args, state, control, **_):
        time.sleep(0.2)  # Stands for the time on a GPU.

    def on_save(self, args, state, control, **_):
        if state.is_world_process_zero:
            weights = pathlib.Path(f"out/checkpoint-{state.global_step}/model.safetensors")
            slow_storage.write("copy.safetensors", weights.read_bytes())


data = [{"input_ids": (x := torch.randint(99, (16,))), "labels": x} for _ in range(400)]
model = GPT2LMHeadModel(GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2, n_positions=16))
args = TrainingArguments(
    "out",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=100_000,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    report_to=[],
    disable_tqdm=True,
    dataloader_num_workers=1,
    save_steps=STEPS,
    save_total_limit=2,
    eval_strategy="steps",
    eval_steps=STEPS,
)
Trainer(model, args, train_dataset=data, eval_dataset=data[:96], callbacks=[Phases()]).train()
