"""Trains a small GPT-2 with the Trainer of Transformers. Its arguments are the numbers of ranks and of workers."""

import os
import sys

import torch
import torch.multiprocessing as mp
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

RANKS, WORKERS = int(sys.argv[1]), int(sys.argv[2])
VOCABULARY, LENGTH = 512, 96


class Passages(torch.utils.data.Dataset):
    def __init__(self):
        self.tokens = torch.randint(VOCABULARY, (200_000,))

    def __len__(self):
        return len(self.tokens) - LENGTH

    def __getitem__(self, index):
        passage = self.tokens[index : index + LENGTH]
        return {"input_ids": passage.clone()}


def collate(rows):
    ids = torch.stack([row["input_ids"] for row in rows])
    return {"input_ids": ids, "labels": ids.clone()}


class PenalisedTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        penalty = outputs.logits.logsumexp(-1).square().mean()
        return outputs.loss + 1e-4 * penalty


class Throughput(TrainerCallback):
    def __init__(self):
        self.tokens = 0

    def on_step_end(self, args, state, control, **kwargs):
        self.tokens += args.train_batch_size * LENGTH

    def on_pre_optimizer_step(self, args, state, control, model=None, **kwargs):
        model.transformer.wpe.weight.grad.mul_(0.1)


def limit_gradient(gradient):
    return gradient.clamp(-1, 1)


def main(rank):
    if RANKS > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS), LOCAL_WORLD_SIZE=str(RANKS))
    config = GPT2Config(n_layer=2, n_head=4, n_embd=128, n_positions=LENGTH, vocab_size=VOCABULARY, use_cache=False)
    model = GPT2LMHeadModel(config)
    model.transformer.ln_f.weight.register_hook(limit_gradient)
    arguments = TrainingArguments(
        "output",
        per_device_train_batch_size=4,
        dataloader_num_workers=WORKERS,
        use_cpu=True,
        ddp_backend="gloo" if RANKS > 1 else None,
        ddp_find_unused_parameters=False,
        logging_steps=20,
        save_strategy="no",
        report_to=[],
    )
    PenalisedTrainer(model, arguments, collate, Passages(), callbacks=[Throughput()]).train()


if __name__ == "__main__":
    if RANKS > 1:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
        mp.start_processes(main, (), RANKS, start_method="fork")
    else:
        main(0)
