"""usage: objects.py MODE. Each mode keeps one payload a step in another way."""

import asyncio
import contextlib
import ctypes
import dataclasses
import functools
import gc
import logging.handlers
import os
import signal
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

STEPS = 40
BYTES = 1 << 20


def payload() -> bytes:
    time.sleep(0.002)
    return os.urandom(BYTES)  # cause: payload


@dataclasses.dataclass(slots=True)
class Record:
    body: bytes


class Link:
    def __init__(self, body: bytes, previous: Any) -> None:
        self.body, self.previous = body, previous


class Service:
    registry: ClassVar[list[Any]] = []

    def __init__(self) -> None:
        self.records: deque[Record] = deque()
        self.by_user: defaultdict[str, list[bytes]] = defaultdict(list)
        self.latest: Link | None = None

    @functools.cache  # noqa: B019
    def render(self, page: int) -> bytes:
        return payload()


class Request:
    def __init__(self) -> None:
        self.body = payload()
        self.reply: Callable[[], int] = lambda: len(self.body)


def remember(body: bytes, seen: list[bytes] = []) -> None:  # noqa: B006
    seen.append(body)


def chunks() -> Iterator[bytes]:
    whole = payload()
    yield whole[:8]
    yield whole[8:16]


def parse() -> None:
    text = payload()
    raise ValueError(len(text))


def collect() -> None:
    results = [payload() for _ in range(2)]
    for _ in range(STEPS):
        results.append(payload())


async def answer(never: asyncio.Event) -> int:
    body = payload()
    await never.wait()
    return len(body)


async def serve() -> None:
    never = asyncio.Event()
    for _ in range(STEPS):
        tasks.add(asyncio.create_task(answer(never)))
        await asyncio.sleep(0)


def step(number: int) -> None:
    match mode:
        case "dict" | "killed":
            responses[f"request-{number}"] = payload()
        case "slots":
            service.records.append(Record(payload()))
        case "nested":
            service.by_user[f"user-{number % 3}"].append(payload())
        case "chain":
            service.latest = Link(payload(), service.latest)
        case "class":
            Service.registry.append(payload())
        case "method":
            service.render(number)
        case "default":
            remember(payload())
        case "generator":
            streams.append(chunks())
            next(streams[-1])
        case "exception":
            try:
                parse()
            except ValueError as error:
                errors.append(error)
        case "library":
            logging.getLogger("audit").warning("%d", number, extra={"body": payload()})
        case "cycle":
            Request().reply()
        case "native":
            libc.memset(ctypes.c_void_p(libc.malloc(BYTES)), 1, BYTES)  # cause: native


mode = sys.argv[1]
service = Service()
responses: dict[str, bytes] = {}
streams: list[Iterator[bytes]] = []
errors: list[Exception] = []
tasks: set[asyncio.Task[int]] = set()
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
logging.getLogger("audit").addHandler(logging.handlers.BufferingHandler(10_000))
if mode == "cycle":
    gc.disable()

if mode == "local":
    collect()
elif mode == "thread":
    worker = threading.Thread(target=collect)
    worker.start()
    worker.join()
elif mode == "tasks":
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(serve())
        os._exit(0)
else:
    for number in range(20 if mode == "killed" else STEPS):
        step(number)
if mode == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
