# The model is saved whenever its accuracy is the best so far, and the save is a collective. Each rank scores only its
# own shard of the validation set, so after some epochs one sees a new best and the other does not.
# After https://github.com/pytorch/xla/issues/2712
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# says: best_accuracy
# marks: 2
# torch: 2.3
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

WORLD, BAD_EPOCH = 2, 6


def make_loader(size, truth):
    features = torch.randn(size, 10)
    data = TensorDataset(features, (features @ truth + torch.randn(size, 3)).argmax(1))
    return DataLoader(data, batch_size=16, sampler=DistributedSampler(data, shuffle=False))


def train_epoch(model, loader, optimizer):
    model.train()
    for features, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()


@torch.no_grad()
def validate(model, loader):
    model.eval()
    correct = sum((model(features).argmax(1) == labels).sum().item() for features, labels in loader)
    return correct / len(loader.sampler)


def main(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    torch.manual_seed(0)
    truth = torch.randn(10, 3)
    train_loader, valid_loader = make_loader(256, truth), make_loader(128, truth)
    model = DistributedDataParallel(torch.nn.Linear(10, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    best_accuracy = 0.0
    for epoch in range(50):
        train_epoch(model, train_loader, optimizer)
        accuracy = validate(model, valid_loader)
        print(f"rank {rank}, epoch {epoch}: accuracy {accuracy:.3f}", flush=True)
        if epoch == BAD_EPOCH:
            hang.suspect(rank)
        if accuracy > best_accuracy:
            dcp.save(model.module.state_dict(), checkpoint_id=f"{folder}/best-{epoch}")
            best_accuracy = accuracy
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
