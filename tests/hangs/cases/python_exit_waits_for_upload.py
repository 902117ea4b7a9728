# An experiment tracker's exit handler waits until its thread has uploaded everything. The server refuses connections,
# and the thread tries again for ever.
# After https://github.com/wandb/wandb/issues/919
# expect: stall
# certainty: inferred
# advice: It sleeps to try again after | The script has ended, but an
# marks: 2
import atexit
import socket
import threading
import time

import hang


class Tracker:
    def __init__(self):
        self.uploaded = threading.Event()
        threading.Thread(target=self.upload, name="uploader", daemon=True).start()
        atexit.register(self.finish)

    def upload(self):
        hang.culprit(line=False)
        while True:
            try:
                socket.create_connection(("127.0.0.1", 9)).close()
                break
            except OSError:
                time.sleep(0.5)
        self.uploaded.set()

    def finish(self):
        hang.waiter()
        self.uploaded.wait()


Tracker()
