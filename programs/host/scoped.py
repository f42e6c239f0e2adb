"""Takes memory from the heap, a mapping and a file, in a scope and outside it."""

import mmap
import sys

import floodmark


def take(size: int) -> list[object]:
    with open(sys.executable, "rb") as file:
        mapped = mmap.mmap(file.fileno(), size // 1000, prot=mmap.PROT_READ)
    return [bytearray(size - 1), mmap.mmap(-1, size), mapped]


with floodmark.scope("load"):
    with floodmark.scope("index"):
        inner = take(1_000_000)
    outer = take(2_000_000)
outside = take(3_000_000)
