# Trainer rank 0 tells an inference server over HTTP to receive a weight, then broadcasts it in a group that only
# those two share. The server fails on the request and goes back to serving; the trainer ignores the status.
# Trainer rank 1 waits for rank 0 at a barrier. The server is to blame, though it is rank 0 of its own world.
# expect: stall
# certainty: proven
# advice: It waits for input or for
# marks: 3
# torch: 2.1
import http.client
import http.server
import json
import multiprocessing
import socket
import tempfile
from datetime import timedelta

import hang

HOUR, BAD_STEP = timedelta(hours=1), 3


def sync_group(folder, position):
    import torch.distributed as dist

    return dist.ProcessGroupGloo(dist.FileStore(f"{folder}/sync", 2), position, 2, HOUR)


def serve(folder, listener):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/engine", HOUR, 1, 0)
    group, failed = sync_group(folder, 0), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            dtype = getattr(torch, json.loads(self.rfile.read(int(self.headers["Content-Length"])))["dtype"], None)
            self.send_response(200 if dtype else 500)
            self.send_header("Content-Length", "0")
            self.end_headers()
            if dtype:
                group.broadcast(torch.empty(256, dtype=dtype), 1).wait()
                group.barrier().wait()
            else:
                failed.append(self.path)

    server = http.server.HTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    while True:
        if failed:
            hang.culprit()
        server.handle_request()


def train(rank, folder, port):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/trainer", HOUR, 2, rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 1))
    group = sync_group(folder, 1) if rank == 0 else None
    for step in range(100):
        model(torch.randn(8, 256)).sum().backward()
        if rank == 0:
            client = http.client.HTTPConnection("127.0.0.1", port)
            client.request("POST", "/weight", json.dumps({"dtype": "torch.float32" if step == BAD_STEP else "float32"}))
            client.getresponse().read()
        if step == BAD_STEP:
            hang.waiter(rank)
        if rank == 0:
            group.broadcast(model.module.weight.detach().flatten(), 1).wait()
            group.barrier().wait()
        dist.barrier()


if __name__ == "__main__":
    context, folder = multiprocessing.get_context("spawn"), tempfile.mkdtemp()
    listener = socket.create_server(("127.0.0.1", 0))
    jobs = [context.Process(target=serve, args=(folder, listener))]
    jobs += [context.Process(target=train, args=(rank, folder, listener.getsockname()[1])) for rank in range(2)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
