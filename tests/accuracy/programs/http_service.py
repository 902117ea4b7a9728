"""Asks a local HTTP service for embeddings, over a connection that is kept open."""

import http.client
import http.server
import json
import multiprocessing
import sys
import threading
import time

STEPS, PAUSE = int(sys.argv[1]), float(sys.argv[2])
model_lock = threading.Lock()


def embed(text):
    with model_lock:
        time.sleep(PAUSE)
        vector = [ord(letter) / 128 for letter in text]
    return vector


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = json.dumps(embed(text)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def serve(ports):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    ports.put(server.server_port)
    server.serve_forever()


def main():
    ports = multiprocessing.SimpleQueue()
    multiprocessing.Process(target=serve, args=(ports,), daemon=True).start()
    connection = http.client.HTTPConnection("127.0.0.1", ports.get())
    for number in range(STEPS):
        connection.request("POST", "/embed", f"sentence {number}")
        vector = json.load(connection.getresponse())
        print("embedded", number, len(vector))
    connection.close()


if __name__ == "__main__":
    main()
