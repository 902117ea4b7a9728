"""Fetches documents on a pool of threads, through a shared cache and a limit on open connections."""

import hashlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

STEPS, PAUSE = int(sys.argv[1]), float(sys.argv[2])


class Fetcher:
    def __init__(self):
        self.cache = {}
        self.cache_lock = threading.Lock()
        self.connections = threading.BoundedSemaphore(3)

    def download(self, name):
        with self.connections:
            time.sleep(PAUSE * 3)
            return name.encode() * 1000

    def fetch(self, name):
        with self.cache_lock:
            body = self.cache.get(name)
        if body is None:
            body = self.download(name)
            with self.cache_lock:
                self.cache[name] = body
        return hashlib.sha256(body).hexdigest()


def main():
    fetcher = Fetcher()
    with ThreadPoolExecutor(4) as pool:
        names = {pool.submit(fetcher.fetch, f"doc-{n}"): n for n in range(STEPS)}
        for future in as_completed(names):
            print(names[future], future.result()[:8])


if __name__ == "__main__":
    main()
