# A child is in one long call on its first item, so the pipe by which the parent feeds it is full. It would read next.
# expect: stall
# certainty: proven
# advice: It is still computing
# never: No one is reading
# marks: 2
import hashlib
import multiprocessing

import hang


def work(items, feed):
    feed.close()
    while item := items.recv_bytes():
        hang.culprit()
        hashlib.pbkdf2_hmac("sha256", item, b"salt", 2**31 - 1)


items, feed = multiprocessing.Pipe(duplex=False)
multiprocessing.get_context("fork").Process(target=work, args=(items, feed)).start()
items.close()
feed.send_bytes(b"first")
hang.waiter()
feed.send_bytes(bytes(1 << 20))
