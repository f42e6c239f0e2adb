"""usage: many_objects.py SHAPE COUNT. Keeps about that many objects, in one of several shapes."""

import gc
import math
import sys
from typing import Any


class Link:
    __slots__ = ("previous",)

    def __init__(self, previous: Any) -> None:
        self.previous = previous


shape, count = sys.argv[1], int(sys.argv[2])
side = math.isqrt(count)
gc.disable()
kept: Any = None
if shape == "list":
    kept = [Link(None) for _ in range(count)]
elif shape == "dict":
    kept = {number: Link(None) for number in range(count // 2)}
elif shape == "square":
    kept = [[Link(None) for _ in range(side)] for _ in range(side)]
elif shape == "chain":
    for _ in range(count):
        kept = Link(kept)
elif shape == "garbage":
    for _ in range(count):
        link = Link(None)
        link.previous = link
elif shape == "buffers":
    kept = [[bytes(600) for _ in range(1000)] for _ in range(count // 10_000)]
