"""The job that `torchbpf demo` explains: a gradient hook and a metrics thread take two locks in opposite order."""

import importlib.util
import signal
import threading
from typing import Any

model_lock, metrics_lock = threading.Lock(), threading.Lock()
both_hold_one = threading.Barrier(2, action=lambda: print("hanging", flush=True))
metrics: dict[str, Any] = {}


def report_metrics() -> None:
    with metrics_lock:
        both_hold_one.wait()
        with model_lock:
            print(metrics)


def record_gradient(gradient: Any) -> None:
    both_hold_one.wait()
    with metrics_lock:
        metrics["gradient"] = gradient


def train() -> None:
    import torch

    model = torch.nn.Linear(16, 1)
    model.weight.register_hook(record_gradient)  # type: ignore[no-untyped-call]
    with model_lock:
        loss = model(torch.randn(8, 16)).square().mean()
        loss.backward()


signal.alarm(300)  # It ends by itself if the demo is killed.
threading.Thread(target=report_metrics, name="metrics").start()
if importlib.util.find_spec("torch"):
    train()
else:
    with model_lock:
        record_gradient(0.0)
