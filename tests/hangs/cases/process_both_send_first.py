# Two processes each send more than a socket holds before they read, by a blocking send or through a poll set.
# expect: deadlock
# certainty: inferred
# certainty in select: proven
# certainty in epoll: proven
# advice: The other end is not reading
# marks: 2
# variants: unix tcp select epoll
# says: room in (a unix socket|the connection to 127.0.0.1)
import os
import select
import socket
import sys

import hang

HOW = sys.argv[1]
if HOW == "tcp":
    server = socket.create_server(("127.0.0.1", 0))
    ends = [socket.create_connection(server.getsockname()), server.accept()[0]]
else:
    ends = list(socket.socketpair())
mine = ends.pop(os.fork() == 0)
ends[0].close()

if HOW in ("unix", "tcp"):
    hang.culprit()
    mine.sendall(bytes(64 << 20))
mine.setblocking(False)
writable = select.epoll()
writable.register(mine, select.EPOLLOUT)
hang.culprit()
while writable.poll() if HOW == "epoll" else select.select([], [mine], []): mine.send(bytes(1 << 16))
