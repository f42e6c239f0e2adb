"""A loop that does nothing but keep new objects. Its stacks are those of one constructor."""

import time


class Session:
    def __init__(self) -> None:
        self.buffer = bytearray(1 << 20)  # cause


sessions = []
for _ in range(100):
    sessions.append(Session())
    time.sleep(0.002)
