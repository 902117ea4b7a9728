# The rendezvous endpoint is an address of the first node, but not one that its host name resolves to. Neither agent
# takes itself for the host, so both dial a store that nobody serves.
# expect: stall
# certainty: inferred
# advice: --rdzv-conf is_host=1
# marks: 2
# torch: 2.1
import fcntl
import os
import socket
import struct
import subprocess
import sys

import hang

ADDRESS, SIOCSIFADDR = "10.77.0.1", 0x8916
packed = socket.inet_aton(ADDRESS)
if "AGENT" in os.environ:
    from torch.distributed.run import main

    hang.suspect()
    main(["--nnodes=2", "--nproc-per-node=1", "--rdzv-backend=c10d", "--rdzv-id=job",
          f"--rdzv-endpoint={ADDRESS}:29400", "--rdzv-conf=read_timeout=3600", "--no-python", "true"])
else:
    assert os.readlink("/proc/self/ns/net") != os.readlink(f"/proc/{os.getppid()}/ns/net"), "needs its own network"
    with socket.socket() as control:  # A second address, on the loopback of this namespace.
        fcntl.ioctl(control, SIOCSIFADDR, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, packed))
    for agent in [subprocess.Popen([sys.executable, __file__], env=os.environ | {"AGENT": "1"}) for _ in range(2)]:
        agent.wait()
