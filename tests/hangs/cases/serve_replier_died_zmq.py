# A server is killed between a request and its reply. The client's REQ socket reconnects for ever, and tells it nothing.
# After https://github.com/zeromq/libzmq/issues/1227
# expect: abandoned
# certainty: inferred
# advice: Find why it did, and wait
# marks: 2
# needs: zmq
import os
import signal
import subprocess
import sys

import hang
import zmq

socket = zmq.Context().socket(zmq.REP if sys.argv[1:] else zmq.REQ)
if sys.argv[1:]:
    socket.bind("tcp://127.0.0.1:5555")
    socket.send(socket.recv())
    socket.recv()
    hang.gone()
    os.kill(os.getpid(), signal.SIGKILL)

server = subprocess.Popen([sys.executable, __file__, "serve"])
socket.connect("tcp://127.0.0.1:5555")
hang.waiter()
while True:
    socket.send(b"hello")
    socket.recv()
