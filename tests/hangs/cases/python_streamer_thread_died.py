# A progress bar's monitor thread wakes every 10 s, which must not hide the hang.
# Text is generated on a thread and streamed to the main thread through a queue. Generation raises after three
# tokens, so the end mark is never put, and the main thread waits for the next token.
# expect: abandoned
# certainty: inferred
# advice: Have the thread signal its end
# marks: 2
# never: releas\w+ (the |a |its )?lock
import queue
import threading
import time

import hang


class TokenStream:
    def __init__(self):
        self.pieces = queue.Queue()

    def __iter__(self):
        while (piece := self.pieces.get()) is not None:
            yield piece


def generate(stream, positions):
    for step in range(16):
        time.sleep(0.05)
        if step == len(positions):
            hang.gone()
        stream.pieces.put(f"token{positions[step]}")
    stream.pieces.put(None)


def monitor(stop=threading.Event()):
    while not stop.wait(10):
        pass


threading.Thread(target=monitor, name="progress-monitor", daemon=True).start()
stream = TokenStream()
generator = threading.Thread(target=generate, args=(stream, [0, 1, 2]), name="generate")
generator.start()
hang.waiter()
for piece in stream:
    print(piece, flush=True)
