# An earlier run was killed while it built an extension and left its lock file behind. This run polls
# for the file to disappear, ten times a second, for ever. Nothing tells who made the file.
# expect: stall
# certainty: inferred
# advice: A lock file does not say who
# marks: 1
# bpf: needed
# says: delete /.*/extensions/fused_ops/lock
# torch: 1.13
from pathlib import Path

from torch.utils.file_baton import FileBaton

import hang


def load_extension(folder):
    baton = FileBaton(str(folder / "lock"))
    if baton.try_acquire():
        try:
            (folder / "fused_ops.so").touch()
        finally:
            baton.release()
    else:
        hang.culprit()
        baton.wait()
    return folder / "fused_ops.so"


build = Path("extensions/fused_ops")
build.mkdir(parents=True)
(build / "lock").touch()
load_extension(build)
