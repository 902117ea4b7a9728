# Shards are streamed through a blocking pool of two connections. Responses that are not read to their end never go back
# to the pool, so the third request waits for a connection.
# After https://github.com/urllib3/urllib3/pull/2557
# expect: stall
# certainty: inferred
# advice: No live thread has code that
# marks: 1
# needs: urllib3
import http.server
import os

import urllib3

import hang


class Shards(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "4096")
        self.end_headers()
        self.wfile.write(bytes(4096))


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Shards)
port = server.server_address[1]
if os.fork() == 0:
    if os.fork() == 0:  # So that the server is no part of the job.
        server.serve_forever()
    os._exit(0)
os.wait()
server.server_close()

pool = urllib3.HTTPConnectionPool("127.0.0.1", port, maxsize=2, block=True)
responses = [pool.request("GET", f"/shard-{n}", preload_content=False) for n in range(2)]
headers = [response.read(16) for response in responses]
hang.culprit()
pool.request("GET", "/shard-2", preload_content=False)
