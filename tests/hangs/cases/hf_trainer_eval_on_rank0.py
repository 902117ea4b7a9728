# Trainer under torchrun: a callback evaluates on the main process only.
# expect: mismatch
# certainty: proven
# advice: Make it on every rank, or
# marks: 2
# never: model\.join
# torch: 2.1
# needs: transformers accelerate
# matrix: only
import os
import sys
import hang

HEALTHY = "HEALTHY" in os.environ
if "RANK" not in os.environ:
    os.execv(
        sys.executable,
        [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", __file__],
    )
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Evaluate(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 5 and not HEALTHY:
            if state.is_world_process_zero:
                hang.culprit(0)
                trainer.evaluate()
            else:
                hang.suspect(1)


data = [{"input_ids": (x := torch.randint(99, (16,))), "labels": x} for _ in range(400)]
model = GPT2LMHeadModel(GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2, n_positions=16))
args = TrainingArguments(
    "out",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=120,
    per_device_train_batch_size=4,
    report_to=[],
    dataloader_num_workers=1,
    save_steps=50,
    eval_strategy="steps",
    eval_steps=40,
)
trainer = Trainer(model, args, train_dataset=data, eval_dataset=data[:32], callbacks=[Evaluate()])
trainer.train()
