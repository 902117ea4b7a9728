"""The healthy programs in programs/, and what the scorer has to know of each.

A program takes a number of steps and the seconds that a step lasts, and prints a line for each step.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).resolve().parent / "programs"


@dataclass(frozen=True)
class Program:
    name: str
    # How often it is drawn. Two thirds of the runs need no PyTorch, and the frameworks are rare because they are dear.
    weight: float
    torch: bool = False
    ranks: int = 0
    # Each place where a thread waits for new work, with the functions that the work comes through. A thread that waits
    # there is a waiter of a fault in one of those functions. Of any other fault it is a bystander.
    idle_at: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The one of those places at which workers share a queue. Any of them could give the answer that their client waits
    # for, so a deadlock between the client and one of them takes in all.
    shared_queue: str | None = None
    # How often it is drawn for a difference in data.
    difference_weight: float = 0
    # If it has a Dataset: the file and the start of each loop over its batches, and how many items a batch has.
    batch_loops: tuple[str, ...] = ()
    batch_size: int = 1

    @property
    def source(self) -> str:
        return (FOLDER / f"{self.name}.py").read_text()


PROGRAMS = [
    Program(
        "thread_pipeline",
        6,
        idle_at={"records.get()": ("main", "read"), "blocks.get()": ("main", "read", "compress"), "finished.wait(": ()},
    ),
    Program("thread_pool", 4),
    Program("process_pool", 3),
    Program("multiprocessing_pool", 4),
    Program("process_queues", 5, idle_at={"tasks.get": ("main",)}, shared_queue="tasks.get"),
    Program("process_pipes", 4, idle_at={"action = pipe.recv()": ("main", "__init__", "step", "close")}),
    Program(
        "asyncio_streams",
        5,
        idle_at={"prompts.get()": ("ask_all",), "reader.readline()": ("ask",), "serve_forever()": (), "run(serve(": ()},
        shared_queue="prompts.get()",
    ),
    Program("http_service", 3, idle_at={"serve_forever()": ()}),
    Program("subprocess_filter", 4, idle_at={"in sys.stdin": ("main",), "message in stream": ()}),
    Program("joblib_search", 2),
    Program("loader_training", 6, torch=True, idle_at={"checkpoints.get()": ("main",)}),
    Program("collectives", 8, torch=True, ranks=3, difference_weight=20),
    Program("ddp_training", 4, torch=True, ranks=3, difference_weight=16),
    Program(
        "transformers_trainer",
        0.6,
        torch=True,
        ranks=2,
        difference_weight=6,
        batch_loops=("trainer.py: for update_step in ",),
    ),
    Program(
        "lightning_fit",
        0.6,
        torch=True,
        ranks=2,
        difference_weight=8,
        batch_loops=("training_epoch_loop.py: while not self.done",),
    ),
    Program("averaged_gradients", 0, torch=True, ranks=4, difference_weight=22),
    Program(
        "trainer_class",
        0,
        torch=True,
        ranks=2,
        difference_weight=20,
        batch_loops=("trainer_class.py: for i, batch in enumerate(self.loader)",),
        batch_size=2,
    ),
    Program("sharded_training", 0, torch=True, ranks=2, difference_weight=8),
]
