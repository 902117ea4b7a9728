"""The messages between a caller and its helper: one JSON object a line."""

from __future__ import annotations

import json
import select
import socket
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # The job may have set a default timeout.
        self.connection = connection
        self._received = bytearray()
        self._input = select.poll()
        self._input.register(connection, select.POLLIN)

    def send(self, **message: object) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, seconds: float | None = None) -> Message | None:
        """Gives None if nothing comes in that time, and raises ConnectionError if nothing can come any more."""
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            if not self._input.poll(None if seconds is None else 1000 * max(seconds, 0)):
                return None
            if not (data := self.connection.recv(1 << 16)):
                raise ConnectionResetError("it has ended")
            self._received += data
        message: Message = json.loads(self._received[:end])
        del self._received[: end + 1]
        return message
