"""Faults of the network that a rank can bring on itself, without privileges."""

import contextlib
import os
import socket

IP_MINTTL, IPV6_MINHOPCOUNT, HIGHEST_TTL = 21, 73, 255


def connections():
    """Those of this process over TCP."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.socket(fileno=os.dup(descriptor)) as one:
                    if one.family != socket.AF_UNIX and one.getpeername():
                        yield one


def drop_incoming():
    """The kernel throws away all that arrives, as a link that is down does, since no packet has so high a TTL."""
    for one in connections():
        one.setsockopt(socket.IPPROTO_IP, IP_MINTTL, HIGHEST_TTL)
        if one.family == socket.AF_INET6:
            one.setsockopt(socket.IPPROTO_IPV6, IPV6_MINHOPCOUNT, HIGHEST_TTL)


def close_all():
    for one in connections():
        one.shutdown(socket.SHUT_RDWR)
