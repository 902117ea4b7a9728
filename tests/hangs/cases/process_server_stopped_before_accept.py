# The kernel completes a connection to a server that is stopped, and the client waits for a reply from a process that
# has no descriptor for it.
# expect: stall
# certainty: inferred
# advice: has not accepted this connection | kill -CONT
# marks: 2
import multiprocessing
import os
import signal
import socket

import hang


def serve(listener):
    hang.culprit()
    os.kill(os.getpid(), signal.SIGSTOP)
    listener.accept()[0].sendall(b"ready")


with socket.create_server(("127.0.0.1", 0)) as listener:
    address = listener.getsockname()
    multiprocessing.get_context("fork").Process(target=serve, args=(listener,)).start()
connection = socket.create_connection(address)
hang.waiter()
connection.recv(64)
