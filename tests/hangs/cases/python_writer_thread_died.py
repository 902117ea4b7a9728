# A summary writer hands its records to a background thread through a bounded queue. A write fails and ends that
# thread, the queue fills up, and the training loop stops in its next log call.
# After https://github.com/tensorflow/tensorboard/issues/6167
# expect: abandoned
# certainty: inferred
# advice: Have the thread signal its end
# marks: 2
# says: Disk quota
import errno
import queue
import threading

import hang


class Worker(threading.Thread):
    def __init__(self, records):
        super().__init__(daemon=True)
        self.records, self.written = records, 0

    def run(self):
        while True:
            self.written += len(self.records.get())
            if self.written > 40:
                hang.gone()
                raise OSError(errno.EDQUOT, "Disk quota exceeded")
            self.records.task_done()


class Writer:
    def __init__(self):
        self.records = queue.Queue(10)
        self.worker = Worker(self.records)
        self.worker.start()

    def add_scalar(self, name, value):
        self.records.put(f"{name}={value}".encode())


writer = Writer()
hang.waiter()
for step in range(1000):
    writer.add_scalar("loss", 1 / (step + 1))
