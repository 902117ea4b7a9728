# Programs that have nothing to do until a signal comes, each in a way that looks like a wait that nothing will end.
# expect: healthy
# still: yes
# still in asyncio_server: no
# marks: 1
# variants: handler nameless loop asyncio asyncio_server
import asyncio
import signal
import sys
import threading

import hang

FORM = sys.argv[1]
stop = threading.Event()


def beat():
    while not stop.wait(0.3):
        pass


async def until_signalled():
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    await stopped.wait()


async def serve():
    async with await asyncio.start_server(lambda reader, writer: writer.close(), "127.0.0.1", 0):
        await asyncio.Future()


def until_handler_runs():
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    stop.wait()


def beside_a_loop():
    threading.Thread(target=beat).start()
    stop.wait()


hang.steady()
{
    "handler": until_handler_runs,
    "nameless": lambda: threading.Event().wait(),
    "loop": beside_a_loop,
    "asyncio": lambda: asyncio.run(until_signalled()),
    "asyncio_server": lambda: asyncio.run(serve()),
}[FORM]()
