"""vLLM's worker for the CPU, with troubles that a test turns on by making a file."""

import os
import time

from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.v1.worker.cpu_worker import CPUWorker

acquire_read = MessageQueue.acquire_read


def acquire_read_as_before_0_11(queue, timeout=None, indefinite=False):
    return acquire_read(queue, timeout, indefinite and not os.path.exists("old"))


class Worker(CPUWorker):
    def init_device(self):
        MessageQueue.acquire_read = acquire_read_as_before_0_11
        super().init_device()

    def execute_model(self, *arguments):
        if os.path.exists(f"stuck{self.rank}"):
            open("gate").close()  # A FIFO.
        return super().execute_model(*arguments)

    def next_kv_transfer_poll_time(self):
        return time.monotonic() + 0.5 if os.path.exists("transfers") else None

    def poll_kv_transfers(self):
        """No transfer ever finishes."""
