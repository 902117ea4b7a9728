"""Faults of the network that a rank can bring on itself, without privileges."""

import contextlib
import ctypes
import os
import socket
import struct

SO_ATTACH_FILTER, BPF_RETURN = 26, 0x06


def connections():
    """Those of this process over TCP."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.socket(fileno=os.dup(descriptor)) as one:
                    if one.family != socket.AF_UNIX and one.getpeername():
                        yield one


def drop_incoming():
    """The kernel throws away all that arrives, as a link that is down does."""
    keep_nothing = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, 0))
    for one in connections():
        one.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(keep_nothing)))


def close_all():
    for one in connections():
        one.shutdown(socket.SHUT_RDWR)
