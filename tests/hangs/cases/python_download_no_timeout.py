# Before training, the script fetches weights over HTTP with no timeout. The server sends the headers and a part of the
# body, then says no more. It stands for a remote host, so it is detached from the job and is nobody's child in it.
# expect: stall
# certainty: inferred
# advice: The connection is open, but
# marks: 1
# says: 127\.0\.0\.1
import os
import socket
import time
import urllib.request

import hang


def start_remote_host():
    listener = socket.create_server(("127.0.0.1", 0))
    if (middle := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            client, _ = listener.accept()
            client.recv(4096)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n" + bytes(50_000))
            time.sleep(1e6)
        os._exit(0)
    os.waitpid(middle, 0)
    with listener:
        return listener.getsockname()[1]


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url) as reply:
        hang.culprit()
        return reply.read()


weights = fetch(f"http://127.0.0.1:{start_remote_host()}/weights.bin")
print("loaded", len(weights))
