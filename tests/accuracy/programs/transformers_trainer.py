"""Fine-tunes a small model with the Trainer of Transformers, on two ranks."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from transformers import Trainer, TrainerCallback, TrainingArguments

STEPS, PAUSE, RANKS = int(sys.argv[1]), float(sys.argv[2]), 2


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * RANKS

    def __getitem__(self, index):
        time.sleep(PAUSE)
        return {"input_ids": torch.randint(64, (8,)), "labels": index % 2}


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(64, 2)

    def forward(self, input_ids, labels):
        logits = self.bag(input_ids)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels)}


class Throughput(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        tokens = torch.tensor(state.global_step * 8)
        dist.all_reduce(tokens)
        if state.is_world_process_zero:
            print("step", state.global_step, tokens.item())


def train(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS), LOCAL_WORLD_SIZE=str(RANKS))
    arguments = TrainingArguments(
        "output",
        num_train_epochs=1,
        per_device_train_batch_size=1,
        use_cpu=True,
        ddp_backend="gloo",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(Classifier(), arguments, train_dataset=Rows(), callbacks=[Throughput()])
    trainer.train()
    dist.barrier()
    dist.destroy_process_group()


def main():
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    mp.start_processes(train, (), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
