# Rank 0 posts its metrics after each step, and waits for a distant server's answer.
# expect: slow
# marks: 1
# cause: io
# modes: slow
# matrix: only
# torch: 2.1
import itertools
import os
import socket
import time

import hang
import training


def start_remote_host():
    listener = socket.create_server(("127.0.0.1", 0))
    if (middle := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            client, _ = listener.accept()
            while client.recv(64):
                time.sleep(0.06)
                client.sendall(b"ok")
        os._exit(0)
    os.waitpid(middle, 0)
    with listener:
        return listener.getsockname()


def main(rank):
    net, tracker = training.model(), socket.create_connection(address) if rank == 0 else None
    for step in itertools.count():
        training.step(net)
        if tracker:
            tracker.sendall(b"loss 0.5")
            if step == 2:
                hang.culprit(rank)
            tracker.recv(64)


address = start_remote_host()
training.launch(main)
