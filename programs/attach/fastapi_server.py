"""Answers `GET /N` with the sum of the lengths of the first 500 multiples of N, in decimal.

usage: fastapi_server.py none|leak|lru    (what it keeps of the pages that it renders)

Ten times a second it prints its port, and its timer's worst delay in ms since the last line.
"""

import asyncio
import functools
import socket
import sys
import time

import uvicorn
from fastapi import FastAPI

TICK = 0.01
keeps = sys.argv[1]
app = FastAPI()
history: list[bytes] = []


@functools.lru_cache(maxsize=200 if keeps == "lru" else 0)
def render(number: int) -> tuple[int, bytes]:
    text = "".join(str(number * factor) for factor in range(500)).encode()
    page = text * (4 + number % 5)  # cause
    return len(text), page


@app.get("/{number}")
def answer(number: int) -> int:
    length, page = render(number)
    if keeps == "leak":
        history.append(page)
    return length


async def report_delays(port: int) -> None:
    last = time.monotonic()
    while True:
        longest = 0.0
        for _ in range(10):
            await asyncio.sleep(TICK)
            now = time.monotonic()
            longest, last = max(longest, now - last - TICK), now
        print(port, f"{longest * 1e3:.1f}", flush=True)


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    await asyncio.gather(server.serve([listener]), report_delays(listener.getsockname()[1]))


asyncio.run(main())
