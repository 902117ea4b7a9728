# Each process makes up its own name for the output folder, and only rank 0 writes checkpoints. When training is taken
# up again, rank 0 resumes from step 4 and rank 1, which finds nothing, starts over. Rank 0 so comes to the end first.
# After https://github.com/huggingface/transformers/issues/28270
# expect: mismatch
# certainty: proven
# advice: DDP's forward broadcasts
# says: resume_from_checkpoint|last_checkpoint|output_dir|global_step.{0,60}(\b12\b.{0,60}\b8\b|\b8\b.{0,60}\b12\b)
# marks: 2
# torch: 2.1
# needs: transformers accelerate
# matrix: only
import os
import sys
import uuid

if "RANK" not in os.environ:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    os.execv(sys.executable, [*torchrun, "--nproc-per-node=2", __file__])
import hang
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Mark(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if (args.process_index, state.global_step) in ((0, 12), (1, 8)):
            hang.suspect(args.process_index)


def train(output_dir, max_steps):
    torch.manual_seed(0)
    data = [{"input_ids": torch.randint(50, (8,)), "labels": index % 2} for index in range(256)]
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = BertForSequenceClassification(BertConfig(**sizes, num_hidden_layers=1))
    args = TrainingArguments(
        output_dir,
        use_cpu=True,
        ddp_backend="gloo",
        ddp_timeout=3600,
        max_steps=max_steps,
        per_device_train_batch_size=4,
        average_tokens_across_devices=False,
        save_steps=100,
        save_only_model=True,
        report_to=[],
    )
    trainer = Trainer(model, args, train_dataset=data, eval_dataset=data[:16], callbacks=[Mark()])
    last_checkpoint = get_last_checkpoint(output_dir)
    trainer.train(resume_from_checkpoint=last_checkpoint)
    return trainer.evaluate()


run = f"runs/bert-{uuid.uuid4().hex[:8]}"
os.makedirs(run)
for budget in (4, 12):  # A short trial, and then the rest.
    print(train(run, budget))
