# A pipe and a unix socket are full, and their writers sleep for minutes at a time. But both are being read, slowly.
# expect: healthy
# marks: 1
import os
import socket
import threading
import time

import hang

reader, writer = os.pipe()
near, far = socket.socketpair()
if os.fork() == 0:
    while True:
        os.read(reader, 16)
        far.recv(64)
        time.sleep(0.2)


def write(fd):
    while True:
        os.write(fd, bytes(64))


for fd in (writer, near.fileno()):
    threading.Thread(target=write, args=(fd,)).start()
hang.steady()
threading.Event().wait()
