"""Keeps objects on two lines from many threads at once, and writes the bytes of each line."""

import json
import sys
import threading

THREADS, ROUNDS = 40, 200
barrier = threading.Barrier(THREADS)
kept = [[b""] * (2 * ROUNDS) for _ in range(THREADS)]


def keep(own: list[bytes], even: range, odd: range) -> None:
    barrier.wait()
    for first, second in zip(even, odd, strict=True):
        own[first] = bytes(1000)
        scratch = bytearray()
        for _ in range(20):
            scratch += b"grows by resizing" * 8
        own[second] = bytes(3000)


halves = range(0, 2 * ROUNDS, 2), range(1, 2 * ROUNDS, 2)
threads = [threading.Thread(target=keep, args=[own, *halves]) for own in kept]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
start = keep.__code__.co_firstlineno
lines = {start + 3: kept[0][0], start + 7: kept[0][1]}
print(json.dumps({line: THREADS * ROUNDS * sys.getsizeof(one) for line, one in lines.items()}))
