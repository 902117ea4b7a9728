# A finder runs under the global import lock and needs a lock whose holder imports something.
# expect: deadlock
# certainty: inferred
# advice: A module's top-level code runs under its
# marks: 2
# says: global import lock
import importlib
import sys
import threading

import hang

index_lock, finding = threading.Lock(), threading.Event()


class RemoteFinder:
    def find_spec(self, name, path, target):
        finding.set()
        hang.culprit()
        with index_lock:
            return None


sys.meta_path.append(RemoteFinder())
with index_lock:
    threading.Thread(target=importlib.import_module, args=("remote_model",)).start()
    finding.wait()
    hang.culprit()
    importlib.import_module("colorsys")
