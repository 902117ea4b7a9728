"""A Trainer job for torchrun, whose rank 1 reads its samples slowly."""

import os
import time

import torch
import transformers


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if os.environ["RANK"] == "1":
            time.sleep(0.03)
        ids = torch.randint(64, (8,))
        return {"input_ids": ids, "labels": ids}


class Ready(transformers.TrainerCallback):
    def on_step_end(self, arguments, state, control, **options):
        if state.global_step == 3:
            print("ready", flush=True)


model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=64))
arguments = transformers.TrainingArguments(
    "output", dataloader_num_workers=1, use_cpu=True, report_to=[], ddp_backend="gloo", disable_tqdm=True
)
transformers.Trainer(model, arguments, train_dataset=Rows(), callbacks=[Ready()]).train()
