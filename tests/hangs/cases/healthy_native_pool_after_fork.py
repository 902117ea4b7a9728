# A native library has a thread in the parent, which then forks twice. One child starts such a thread anew, and waits in
# the library for it. The other starts none, and waits in the library for one of its own Python threads. Each wait
# lasts longer than the threshold.
# expect: healthy
# marks: 2
import ctypes
import itertools
import os
import subprocess
import tempfile
import threading
import time

import hang

SOURCE = """
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>
static sem_t result;
void finish(void) { sem_post(&result); }
void await_result(void) { sem_wait(&result); }
static void* work(void* unused) { for (;;) { sleep(5); finish(); } }
void start_pool(void) { pthread_t thread; pthread_create(&thread, 0, work, 0); }
"""

path = os.path.join(tempfile.mkdtemp(), "libpool.so")
subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", path], input=SOURCE, text=True, check=True)
pool = ctypes.CDLL(path)


def produce():
    while True:
        for _part in range(50):
            time.sleep(0.1)
        pool.finish()


pool.start_pool()
for start in (pool.start_pool, lambda: threading.Thread(target=produce).start()):
    if os.fork() == 0:
        start()
        hang.steady()
        while True:
            pool.await_result()
for _step in itertools.count():
    time.sleep(0.1)
