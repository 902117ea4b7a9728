# A checkpoint is uploaded with requests to a Flask registry in a child process, which writes it to slow storage. The
# sender waits for room in its socket and then for the reply, while the registry's copy grows.
# expect: healthy
# marks: 1
# needs: flask requests
# matrix: only
import multiprocessing
import os
import time

import flask
import requests
import werkzeug.serving

import hang

os.environ["no_proxy"] = "*"
app = flask.Flask(__name__)


@app.put("/artifacts/<int:version>")
def receive(version):
    with open(f"registry-{version}.pt", "wb") as copy:
        while block := flask.request.stream.read(64 << 10):
            copy.write(block)
            time.sleep(len(block) / (512 << 10))
    return {"version": version}


server = werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True)
multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
server.socket.close()
with open("last.pt", "wb") as checkpoint:
    checkpoint.write(os.urandom(12 << 20))
hang.steady()
for version in range(3):
    with open("last.pt", "rb") as checkpoint:
        print(requests.put(f"http://127.0.0.1:{server.port}/artifacts/{version}", data=checkpoint).json())
