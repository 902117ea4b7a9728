"""Whether a wait in ZeroMQ has a timeout, where poll() is a ppoll as it is on Arm."""

import os
import subprocess

import pytest
import snapshot_files
from support import torchbpf

# It ends in a jump, so it leaves no frame between libzmq and the C library.
POLL = """
#define _GNU_SOURCE
#include <poll.h>
static __thread struct timespec limit;
int poll(struct pollfd* set, nfds_t count, int ms) {
  limit = (struct timespec){ms / 1000, ms % 1000 * 1000000L};
  return ppoll(set, count, ms < 0 ? 0 : &limit, 0);
}
"""


@pytest.mark.parametrize("timeout_ms", [-1, 600000])
def test_only_a_ppoll_with_a_timeout_is_timed(start, tmp_path, timeout_ms):
    library = tmp_path / "poll.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library], input=POLL, text=True, check=True)
    source = f"""
        import zmq
        requests = zmq.Context().socket(zmq.PULL)
        requests.rcvtimeo = {timeout_ms}
        requests.bind("ipc://requests")
        print("ready", flush=True)
        requests.recv()
    """
    job = start.python(source, env=os.environ | {"LD_PRELOAD": str(library)})
    torchbpf("dump", "--pid", job.pid, "--threshold", "500ms", "-o", tmp_path / "job.json")
    inspection = snapshot_files.last_inspection((tmp_path / "job.json").read_text())
    (wait,) = [thread["wait"] for thread in inspection["threads"] if thread["tid"] == job.pid]
    assert "ZeroMQ PULL socket" in inspection["resources"][wait.get("resource", 0)]["what"]
    assert wait.get("timed", False) == (timeout_ms >= 0)
