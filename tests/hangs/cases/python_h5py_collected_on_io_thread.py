# h5py reads through an fsspec file, holding its global lock while fsspec's I/O thread fetches the bytes. The garbage
# collector runs on that thread and frees an old h5py object, which needs the same lock.
# expect: deadlock
# certainty: inferred
# advice: Release the lock before
# matrix: only
# marks: 2
# needs: h5py fsspec
import gc
import io

import fsspec.asyn
import fsspec.spec
import h5py

import hang

stored = io.BytesIO()
with h5py.File(stored, "w") as file:
    file["x"] = range(1000)


class Store(fsspec.asyn.AsyncFileSystem):
    collect = False

    async def _info(self, path, **_):
        return {"name": path, "size": len(stored.getvalue()), "type": "file"}

    async def _cat_file(self, path, start=None, end=None, **_):
        if self.collect:
            hang.culprit()
            gc.collect()  # Any allocation could start it.
        return stored.getvalue()[start:end]

    def _open(self, path, mode="rb", **_):
        return fsspec.spec.AbstractBufferedFile(self, path, cache_type="none")


class Reader:
    def __init__(self, source):
        self.root = self
        self.file = h5py.File(source)


gc.disable()
store = Store()
Reader(store.open("day-1.h5"))
source = store.open("day-2.h5")
store.collect = True
hang.culprit()
h5py.File(source)
