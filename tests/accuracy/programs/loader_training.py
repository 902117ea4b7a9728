"""Trains on a DataLoader with workers, while a thread writes the checkpoints."""

import queue
import sys
import threading
import time

import torch

STEPS, PAUSE, BATCH = int(sys.argv[1]), float(sys.argv[2]), 2


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS // 2 * BATCH

    def __getitem__(self, index):
        time.sleep(PAUSE)
        image = torch.full((16,), index / len(self))
        return image + torch.randn(16) / 10, index % 2


def collate(samples):
    images, labels = zip(*samples)
    return torch.stack(images), torch.tensor(labels)


def write_checkpoints(checkpoints):
    while True:
        state = checkpoints.get()
        torch.save(state, "model.pt")
        checkpoints.task_done()


def main():
    model = torch.nn.Linear(16, 2)
    loader = torch.utils.data.DataLoader(Images(), BATCH, shuffle=True, num_workers=2, collate_fn=collate)
    checkpoints = queue.Queue(1)
    threading.Thread(target=write_checkpoints, args=(checkpoints,), daemon=True).start()
    for epoch in range(2):
        for step, (images, labels) in enumerate(loader):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            model.zero_grad()
            loss.backward()
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad
            print("epoch", epoch, "step", step, loss.item())
            if step % 4 == 3:
                checkpoints.put({name: value.clone() for name, value in model.state_dict().items()})
    checkpoints.join()


if __name__ == "__main__":
    main()
