"""Starts a server or a client that is no part of the job, as one on another host is not."""

import http.server
import os
import socket
from collections.abc import Callable


def start(function: Callable[..., object], *args: object, close: "socket.socket | None" = None) -> None:
    """`close` is a socket of the job's, which the other process must not keep."""
    if (middle := os.fork()) == 0:
        os.setsid()
        if close:
            close.close()
        if os.fork() == 0:
            function(*args)
        os._exit(0)
    os.waitpid(middle, 0)


def serve_files() -> str:
    """Serves the current folder over HTTP, and returns the address."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        start(server.serve_forever)
        return f"http://127.0.0.1:{server.server_port}"
