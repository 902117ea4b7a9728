# A job that was sent to Inductor's pool of compile workers never ends. The chain leads through the pool's sidecar.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 2
# torch: 2.6
# matrix: only
import os
import time

import hang


def compile_kernel():
    hang.culprit()
    time.sleep(3600)


if __name__ == "__main__":
    os.environ["PYTHONPATH"] += os.pathsep + os.path.dirname(__file__)
    import sys

    sys.path.append(os.path.dirname(__file__))
    import process_compile_worker_stuck as this
    from torch._inductor.compile_worker.subproc_pool import SubprocPool

    future = SubprocPool(2).submit(this.compile_kernel)
    hang.waiter()
    future.result()
