# A server binds its port, and then waits for weights that nobody loads. Its client's connection stays in the queue.
# expect: stall
# certainty: inferred
# advice: has not accepted this connection
# marks: 2
import multiprocessing
import socket
import time

import hang

weights = []


def serve(listener):
    hang.culprit(line=False)
    while not weights:
        time.sleep(0.1)
    listener.accept()[0].sendall(b"ready")


listener = socket.create_server(("127.0.0.1", 0))
multiprocessing.get_context("fork").Process(target=serve, args=(listener,), daemon=True).start()
address = listener.getsockname()
listener.close()
connection = socket.create_connection(address)
hang.waiter()
connection.recv(5)
