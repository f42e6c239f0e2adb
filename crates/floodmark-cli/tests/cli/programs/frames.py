"""Allocates blocks of known sizes, and writes the stack that Python itself saw at each."""

import asyncio
import ctypes
import json
import os
import threading
import traceback

# Calls through CDLL release the GIL.
libc = ctypes.CDLL(None)
expected = {}


def seen():
    return [[f.name, f.filename, f.lineno] for f in reversed(traceback.extract_stack()[:-1])]


def allocate(number):
    size = 1_000_000 + number
    expected[size], _ = seen(), libc.malloc(size)


def numbers():
    yield allocate(1)


class Größe:
    def __init__(self):
        self.大小()

    def 大小(self):
        allocate(2)


async def task():
    await asyncio.sleep(0)
    allocate(3)


def compare(a, b):
    allocate(4)
    return 0


def spin(until):
    while not until.is_set():
        bytes(2000)


list(numbers())
for _ in range(100):
    Größe()
asyncio.run(task())
libc.qsort(ctypes.create_string_buffer(2), 2, 1, ctypes.CFUNCTYPE(*[ctypes.c_int] * 3)(compare))
allocate(5)
allocate(6)
# Each of these code objects takes the address of the last.
for n in range(10, 50):
    exec(compile("\n" * (n % 3) + f"allocate({n})", f"cell{n}", "exec"))

done = threading.Event()
rival = threading.Thread(target=spin, args=[done])
rival.start()
worker = threading.Thread(target=allocate, args=[50])
worker.start()
worker.join()
done.set()
rival.join()

if os.fork() == 0:
    allocate(7)
    print(json.dumps(expected), flush=True)
    os._exit(0)
os.wait()
