# Training is over, but a metric that MLflow logs in the background went to a tracking server that never answers.
# The interpreter's shutdown waits for MLflow's worker threads.
# expect: stall
# certainty: inferred
# advice: has sent nothing | an exit handler
# matrix: only
# marks: 2
# needs: mlflow
import os
import socket
import sys
import threading

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", no_proxy="*")
import mlflow

import hang


def start_remote_host():
    listener = socket.create_server(("127.0.0.1", 0))
    if (middle := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            clients = []
            while True:
                clients.append(listener.accept()[0])
                clients[-1].recv(65536)
        os._exit(0)
    os.waitpid(middle, 0)
    with listener:
        return listener.getsockname()[1]


def mark_uploader(event, _):
    if event == "socket.connect" and not connected.is_set():
        hang.culprit(line=False)
        connected.set()


connected = threading.Event()
client = mlflow.MlflowClient(f"http://127.0.0.1:{start_remote_host()}")
sys.addaudithook(mark_uploader)
client.log_metric("0" * 32, "loss", 0.25, synchronous=False)
connected.wait()
hang.waiter()
