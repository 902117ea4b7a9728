"""A client that is no part of the job, as a server's clients are not."""

import contextlib
import http.client
import os
import threading
import time

import hang


def ask(port, path):
    while True:
        with contextlib.suppress(ConnectionRefusedError):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", path)
            return connection.getresponse().read()
        time.sleep(0.1)


def keep_asking(port, path, pause):
    while True:
        ask(port, path)
        time.sleep(pause)


def start(port, paths, steady=False):
    """It asks for each of the paths again and again, and for /health. With `steady`, it marks the server's start."""
    if (middle := os.fork()) != 0:
        os.waitpid(middle, 0)
        return
    os.setsid()
    if os.fork() != 0:
        os._exit(0)
    ask(port, "/health")
    for path in paths:
        threading.Thread(target=keep_asking, args=(port, path, 0)).start()
    if steady:
        hang.steady()
    keep_asking(port, "/health", 0.3)
