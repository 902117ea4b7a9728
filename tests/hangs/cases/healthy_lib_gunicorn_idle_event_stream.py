# Gunicorn's threaded workers serve a Flask dashboard. One viewer, who is not in the job, follows a stream of events:
# its handler waits on a queue that the next POST will fill, and sends a keep-alive every 15 s. Other threads are free.
# expect: healthy
# marks: 1
# needs: flask gunicorn requests
# matrix: only
import os
import queue
import socket
import time

import flask
import gunicorn.app.base
import requests

import hang
import outside

os.environ["no_proxy"] = "*"
app, events = flask.Flask(__name__), queue.Queue()
listener = socket.create_server(("127.0.0.1", 0))
address = f"http://127.0.0.1:{listener.getsockname()[1]}"


@app.post("/metrics")
def publish():
    events.put(flask.request.get_data(as_text=True))
    return "", 204


@app.get("/events")
def follow():
    def stream():
        while True:
            try:
                yield f"data: {events.get(timeout=15)}\n\n"
            except queue.Empty:
                yield ": keep-alive\n\n"

    return flask.Response(stream(), mimetype="text/event-stream")


class Server(gunicorn.app.base.BaseApplication):
    def load_config(self):
        settings = {"bind": f"fd://{listener.detach()}", "threads": 4, "control_socket_disable": True}
        for name in settings.keys() & self.cfg.settings.keys():
            self.cfg.set(name, settings[name])

    def load(self):
        return app


def run_client():
    requests.post(f"{address}/metrics", data="loss=0.9")
    lines = requests.get(f"{address}/events", stream=True).iter_lines()
    next(lines)
    hang.steady()
    while True:
        time.sleep(45)
        requests.post(f"{address}/metrics", data="loss=0.8")


outside.start(run_client, close=listener)
Server().run()
