# vLLM's own queue between an engine and two workers. With `reader`, one worker stops reading, and the ring fills up.
# With `writer`, the engine stops sending while the workers expect more. With `idle`, it has no requests.
# expect: stall
# expect in idle: healthy
# certainty: inferred
# advice: No available shared memory broadcast block
# marks: 3
# variants: reader writer idle
# needs: vllm
# matrix: only
import multiprocessing
import socket
import sys
import time

import hang
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

FORM = sys.argv[1]


def work(handle, rank):
    queue = MessageQueue.create_from_handle(handle, rank)
    queue.wait_until_ready()
    queue.dequeue()
    if (FORM, rank) == ("reader", 1):
        hang.culprit()
        time.sleep(3600)
    hang.waiter()
    while True:
        queue.dequeue(indefinite=FORM != "writer")


queue = MessageQueue(2, 2, max_chunk_bytes=1024, max_chunks=4)
for rank in range(2):
    multiprocessing.get_context("fork").Process(target=work, args=(queue.export_handle(), rank)).start()
queue.wait_until_ready()
queue.enqueue("load the model")
if FORM == "writer":
    hang.culprit()
    time.sleep(3600)
hang.waiter()
requests = socket.create_server(("127.0.0.1", 0))
while FORM == "reader" or requests.accept():
    queue.enqueue("step")
