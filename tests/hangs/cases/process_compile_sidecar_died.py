# Kernels are compiled by a sidecar process, and a reader thread turns its replies into the results of futures. The
# sidecar is killed in mid-job. The parent never closed its own copy of the reply pipe's write end, so the reader sees
# no end of file, and the main thread waits for the future.
# expect: abandoned
# certainty: inferred
# advice: The reader sees no end of
# marks: 3
import concurrent.futures
import os
import signal
import subprocess
import sys
import threading

import hang


def sidecar(jobs, replies):
    for job in open(jobs):
        if job.strip() == "attention":
            hang.gone()
            signal.raise_signal(signal.SIGKILL)
        os.write(replies, job.encode())


class Compiler:
    def __init__(self):
        (far_jobs, self.jobs), (self.replies, far_replies) = os.pipe(), os.pipe()
        command = [sys.executable, __file__, str(far_jobs), str(far_replies)]
        self.process, self.pending = subprocess.Popen(command, pass_fds=(far_jobs, far_replies)), {}
        threading.Thread(target=self.read_replies, name="compile-reader", daemon=True).start()

    def read_replies(self):
        hang.waiter()
        for name in open(self.replies):
            self.pending.pop(name.strip()).set_result(f"{name.strip()}.so")

    def submit(self, name):
        future = self.pending[name] = concurrent.futures.Future()
        os.write(self.jobs, f"{name}\n".encode())
        return future


if sys.argv[1:]:
    sidecar(*map(int, sys.argv[1:]))
else:
    compiler = Compiler()
    print(compiler.submit("softmax").result())
    hang.waiter()
    print(compiler.submit("attention").result())
