"""Trains, evaluates and saves a tiny model, for longer than the default threshold."""

import time

import torch
import transformers


class Pace(transformers.TrainerCallback):
    def on_step_end(self, *arguments, **options):
        time.sleep(0.2)


model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=64))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (240, 8))]
arguments = transformers.TrainingArguments(
    "output",
    num_train_epochs=2,
    eval_strategy="epoch",
    save_strategy="epoch",
    dataloader_num_workers=1,
    use_cpu=True,
    report_to=[],
)
transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:16], callbacks=[Pace()]).train()
