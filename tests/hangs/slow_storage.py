"""Storage that is slow but sound, for the checkpoints of healthy cases."""

import time

BLOCKS = 30


def write(path: str, data: bytes, seconds: float = 3) -> None:
    """The file grows for that long."""
    size = -(-len(data) // BLOCKS)
    with open(path, "wb", buffering=0) as file:
        for start in range(0, len(data), size):
            file.write(data[start : start + size])
            time.sleep(seconds / BLOCKS)
