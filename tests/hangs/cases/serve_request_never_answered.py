# A server accepts a request and never answers it, while /health answers. Its handler waits for an event that nothing
# sets.
# expect: stall
# certainty: inferred
# advice: has accepted a request and has not begun to answer it
# marks: 1
# variants: http_server aiohttp tornado werkzeug gunicorn
# needs: aiohttp tornado werkzeug gunicorn
# matrix: only
import asyncio
import http.server
import sys
import threading

import hang
import http_client

http_client.start(8123, ["/score"])


def with_http_server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/score":
                hang.culprit()
                loaded.wait()
            self.send_response(200)
            self.end_headers()

    http.server.ThreadingHTTPServer(("127.0.0.1", 8123), Handler).serve_forever()


def with_aiohttp():
    from aiohttp import web

    async def handle(request):
        if request.path == "/score":
            hang.culprit()
            await loaded_async.wait()
        return web.Response()

    app = web.Application()
    app.router.add_get("/{path}", handle)
    web.run_app(app, port=8123)


def with_tornado():
    from tornado import ioloop, web

    class Handler(web.RequestHandler):
        async def get(self):
            if self.request.path == "/score":
                hang.culprit()
                await loaded_async.wait()

    web.Application([("/.*", Handler)]).listen(8123)
    ioloop.IOLoop.current().start()


def application(environ, start_response):
    if environ["PATH_INFO"] == "/score":
        hang.culprit()
        loaded.wait()
    start_response("200 OK", [])
    return [b"ok"]


def with_werkzeug():
    from werkzeug.serving import run_simple

    run_simple("127.0.0.1", 8123, application, threaded=True)


def with_gunicorn():
    from gunicorn.app.base import BaseApplication

    class Server(BaseApplication):
        def load_config(self):
            for name, value in {"bind": "127.0.0.1:8123", "threads": 4}.items():
                self.cfg.set(name, value)

        def load(self):
            return application

    Server().run()


loaded, loaded_async = threading.Event(), asyncio.Event()
globals()[f"with_{sys.argv[1]}"]()
