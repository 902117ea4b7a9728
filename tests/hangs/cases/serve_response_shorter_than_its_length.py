# A handler counts the bytes of another encoding than the one that it sends. The client waits for the rest, and the
# server for the next request.
# expect: deadlock
# certainty: inferred
# advice: The client waits for a response, but
# marks: 2
import http.client
import http.server
import multiprocessing

import hang


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        hang.suspect()
        self.send_response(200)
        self.send_header("Content-Length", str(len("ready".encode("utf-16"))))
        self.end_headers()
        self.wfile.write(b"ready")


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
connection = http.client.HTTPConnection(*server.server_address)
connection.request("GET", "/status")
hang.suspect()
connection.getresponse().read()
