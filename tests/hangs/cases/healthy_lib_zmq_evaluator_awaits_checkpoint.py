# An evaluator listens on a ZeroMQ socket for the names of new checkpoints, and its main thread takes them from a queue.
# The trainer, which is not in the job, stays connected and announces one every 45 s.
# expect: healthy
# progress: idle
# marks: 1
# needs: zmq
# matrix: only
import itertools
import queue
import threading
import time

import zmq

import hang
import outside

ADDRESS = "tcp://127.0.0.1:5591"


def run_trainer():
    announcements = zmq.Context().socket(zmq.PUSH)
    announcements.connect(ADDRESS)
    for epoch in itertools.count():
        announcements.send_string(f"epoch-{epoch}.pt")
        time.sleep(45)


def listen():
    announcements = zmq.Context().socket(zmq.PULL)
    announcements.bind(ADDRESS)
    while True:
        pending.put(announcements.recv_string())


outside.start(run_trainer)
pending = queue.Queue()
threading.Thread(target=listen, daemon=True).start()
for evaluated in itertools.count():
    print("evaluated", pending.get())
    if evaluated == 0:
        hang.steady()
