# A client follows a stream of events from the job's own server, which has none to send. Another connection is kept
# open between two requests.
# expect: healthy
# marks: 1
import http.client
import http.server
import multiprocessing
import queue

import hang

events = queue.Queue()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header(*(("Connection", "close") if self.path == "/events" else ("Content-Length", "0")))
        self.end_headers()
        while self.path == "/events":
            self.wfile.write(events.get())


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
kept, following = (http.client.HTTPConnection(*server.server_address) for _ in range(2))
kept.request("GET", "/status")
kept.getresponse().read()
following.request("GET", "/events")
hang.steady()
following.getresponse().readline()
