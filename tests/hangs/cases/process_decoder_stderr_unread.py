# Frames are read from a decoder's standard output. Its standard error is a pipe too, which no one reads, and a damaged
# video makes it warn until that pipe is full.
# After https://github.com/Zulko/moviepy/issues/576
# expect: deadlock
# certainty: proven
# advice: No one is reading at the
# marks: 2
import subprocess
import sys

import hang

if sys.argv[1:] == ["decode"]:
    sys.stdout.buffer.write(bytes(4096))
    sys.stdout.flush()
    hang.culprit()
    sys.stderr.write("concealing errors in a frame\n" * 10000)
    sys.stdout.buffer.write(bytes(4096))
else:
    decoder = subprocess.Popen([sys.executable, __file__, "decode"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    decoder.stdout.read(4096)
    hang.culprit()
    decoder.stdout.read(4096)
