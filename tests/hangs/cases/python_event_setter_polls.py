# The main thread waits for an event. The thread that would set it polls for a flag that nothing raises.
# expect: stall
# certainty: inferred
# advice: It sleeps briefly again and again
# marks: 2
import threading
import time

import hang


class Server:
    def __init__(self):
        self.started, self.loaded = threading.Event(), False

    def start(self):
        hang.culprit(line=False)
        while not self.loaded:
            time.sleep(0.125)
        self.started.set()


server = Server()
threading.Thread(target=server.start, daemon=True).start()
hang.waiter()
server.started.wait()
