# A server has begun a response that is a stream of events, and there are none to send.
# expect: healthy
# marks: 1
# variants: http_server aiohttp tornado werkzeug gunicorn
# needs: aiohttp tornado werkzeug gunicorn
# matrix: only
import asyncio
import http.server
import sys
import threading

import http_client

http_client.start(8123, ["/events"], steady=True)


def with_http_server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if self.path == "/events":
                news.wait()

    http.server.ThreadingHTTPServer(("127.0.0.1", 8123), Handler).serve_forever()


def with_aiohttp():
    from aiohttp import web

    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        if request.path == "/events":
            await news_async.wait()
        return response

    app = web.Application()
    app.router.add_get("/{path}", handle)
    web.run_app(app, port=8123)


def with_tornado():
    from tornado import ioloop, web

    class Handler(web.RequestHandler):
        async def get(self):
            await self.flush()
            if self.request.path == "/events":
                await news_async.wait()

    web.Application([("/.*", Handler)]).listen(8123)
    ioloop.IOLoop.current().start()


def application(environ, start_response):
    start_response("200 OK", [])
    yield b"hello"
    if environ["PATH_INFO"] == "/events":
        news.wait()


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


news, news_async = threading.Event(), asyncio.Event()
globals()[f"with_{sys.argv[1]}"]()
