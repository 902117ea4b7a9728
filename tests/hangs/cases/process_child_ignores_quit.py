# A reader is closed before the end of its video. It asks the decoder to quit and polls until it has. The decoder never
# reads that request, as it is blocked writing the next frame to the reader.
# After https://github.com/imageio/imageio-ffmpeg/issues/17
# expect: deadlock
# certainty: inferred
# advice: No one is reading at the
# marks: 2
import subprocess
import sys
import time

import hang

if sys.argv[1:] == ["decode"]:
    hang.suspect()
    while True:
        sys.stdout.buffer.write(bytes(1 << 20))

decoder = subprocess.Popen([sys.executable, __file__, "decode"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
decoder.stdout.read(1 << 20)
decoder.stdin.write(b"q")
decoder.stdin.flush()
hang.suspect()
while decoder.poll() is None:
    time.sleep(0.01)
