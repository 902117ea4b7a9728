# A server binds its port first, and then loads for a long time. Its client's connection waits in the queue meanwhile.
# expect: healthy
# marks: 1
import itertools
import multiprocessing
import socket
import time

import hang


def serve(listener):
    for _ in itertools.count():
        time.sleep(0.1)
    listener.accept()


listener = socket.create_server(("127.0.0.1", 0))
multiprocessing.get_context("fork").Process(target=serve, args=(listener,), daemon=True).start()
address = listener.getsockname()
listener.close()
connection = socket.create_connection(address)
hang.steady()
connection.recv(5)
