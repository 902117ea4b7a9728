# A trainer sends weights to an inference worker in buckets, and waits for an acknowledgement of each. The worker raises
# on one, logs that, and goes back to its queue of commands.
# After https://github.com/Tencent-Hunyuan/UniRL/issues/337
# expect: deadlock
# certainty: inferred
# advice: Have the other side answer on
# marks: 2
# says: ZeroMQ
# needs: zmq
import multiprocessing

import hang
import zmq


def receive_weights(socket):
    while (name := socket.recv_string()) != "end":
        {"embedding": 0, "head": 1}[name]
        socket.send(b"")


def work(commands):
    socket = zmq.Context().socket(zmq.REP)
    socket.connect("ipc://weights")
    commands.get()
    try:
        receive_weights(socket)
    except KeyError as error:
        print(error)
    hang.culprit()
    commands.get()


context = multiprocessing.get_context("fork")
commands = context.Queue()
context.Process(target=work, args=(commands,)).start()
socket = zmq.Context().socket(zmq.REQ)
socket.bind("ipc://weights")
commands.put("update")
hang.suspect()
for name in ("embedding", "lm_head"):
    socket.send_string(name)
    socket.recv()
