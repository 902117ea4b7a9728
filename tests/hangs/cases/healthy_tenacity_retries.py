# A service that is not in the job refuses three calls in four. tenacity backs off and tries again, so nearly every look
# finds the thread asleep before a try. Each prompt is answered within the threshold.
# expect: healthy
# marks: 1
# needs: tenacity
# matrix: only
import http.server
import itertools
import os
import urllib.request

import tenacity

import hang
import outside

os.environ["no_proxy"] = "*"
calls = itertools.count(1)


class Service(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(429 if next(calls) % 4 else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@tenacity.retry(wait=tenacity.wait_exponential(multiplier=0.15), stop=tenacity.stop_after_attempt(6))
def complete(prompt):
    with urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/{prompt}") as reply:
        return reply.read()


with http.server.HTTPServer(("127.0.0.1", 0), Service) as server:
    outside.start(server.serve_forever)
hang.steady()
answers = [complete(prompt) for prompt in range(10_000)]
