# A Flask view gets its embedding from another endpoint of the same service. Gunicorn runs one synchronous worker, with
# the timeout off for slow models, so the inner request waits for the worker that sent it. The client is not in the job.
# The report must show that the view's request goes to its own server, whose only worker is the one that waits for the
# reply.
# Report: https://github.com/benoitc/gunicorn/issues/1878
# expect: stall
# certainty: inferred
# advice: has sent nothing | has not begun to answer it
# marks: 1
# says: this process itself has the listening socket
# needs: flask gunicorn requests
# matrix: only
import os
import socket

import flask
import gunicorn.app.base
import requests

import hang
import outside

os.environ["no_proxy"] = "*"
app = flask.Flask(__name__)
listener = socket.create_server(("127.0.0.1", 0))
address = f"http://127.0.0.1:{listener.getsockname()[1]}"


@app.post("/embed")
def embed():
    return {"vector": [len(word) for word in flask.request.json["text"].split()]}


@app.get("/search")
def search():
    hang.culprit()
    reply = requests.post(f"{address}/embed", json={"text": flask.request.args["q"]})
    return {"best": max(reply.json()["vector"])}


class Server(gunicorn.app.base.BaseApplication):
    def load_config(self):
        settings = {"bind": f"fd://{listener.detach()}", "workers": 1, "timeout": 0, "control_socket_disable": True}
        for name in settings.keys() & self.cfg.settings.keys():
            self.cfg.set(name, settings[name])

    def load(self):
        return app


outside.start(lambda: requests.get(f"{address}/search", params={"q": "red shoes"}), close=listener)
Server().run()
