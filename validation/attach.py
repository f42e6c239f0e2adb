"""Holds `attach` to its promises: it does no harm, and finds a leak in five seconds.

usage: attach.py FLOODMARK PYTHON TOKIO_SERVER [--cycles N] [CHECK ...]

Each target prints a result that must never change, and the longest pause that it has measured.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from threading import Thread
from typing import Any

PROGRAMS = Path(__file__).resolve().parents[1] / "programs/attach"
SERVER = PROGRAMS / "fastapi_server.py"
MAX_PAUSE_MS = 200
MAX_GROWTH = {"RssAnon KiB": 1024, "VmSize KiB": 1024, "mappings": 4, "files": 0, "threads": 0}
# The PyTorch loop's heap drifts by over 2 MiB without Floodmark.
MAX_TORCH_GROWTH = {**MAX_GROWTH, "RssAnon KiB": 4096, "VmSize KiB": 4096}
WARM_UP_CYCLES = 10
TIMEOUT = 120

parser = argparse.ArgumentParser()
for name in ["floodmark", "python", "tokio_server"]:
    parser.add_argument(name)
parser.add_argument("--cycles", type=int, default=100, help="for each target; a tenth are killed")
parser.add_argument("checks", nargs="*")
ARGS = parser.parse_intermixed_args()
SCRATCH = tempfile.TemporaryDirectory()
RECORDING = Path(SCRATCH.name, "attached.fmk")


class Target:
    """A running program, with what it has printed and answered."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.results: set[str] = set()
        self.pauses_ms: list[float] = []
        self.is_server = False
        self.answers = 0
        self.client_error: Exception | None = None
        Thread(target=self.read_lines, daemon=True).start()

    def read_lines(self) -> None:
        for line in self.process.stdout or []:
            result, pause = line.split()
            self.results.add(result)
            self.pauses_ms.append(float(pause))

    def send_requests(self) -> None:
        """A server's result is its port."""
        connection = HTTPConnection("127.0.0.1", int(min(self.results)), timeout=TIMEOUT)
        try:
            for number in itertools.count(10**6):
                connection.request("GET", f"/{number}")
                answer = int(connection.getresponse().read())
                assert answer == sum(len(str(number * factor)) for factor in range(500)), number
                self.answers += 1
                time.sleep(0.002)
        except Exception as error:
            self.client_error = error

    def await_progress(self, lines: int = 1, answers: int = 1) -> None:
        lines, answers = len(self.pauses_ms) + lines, self.answers + answers
        deadline = time.monotonic() + TIMEOUT
        while len(self.pauses_ms) < lines or (self.is_server and self.answers < answers):
            assert self.process.poll() is None, f"it ended with {self.process.returncode}"
            assert not self.client_error, f"a request failed: {self.client_error!r}"
            assert time.monotonic() < deadline, "it hangs"
            time.sleep(0.005)
        assert len(self.results) == 1, f"its result changed: {self.results}"

    def take_longest_pause_ms(self) -> float:
        self.await_progress(lines=2)
        pauses, self.pauses_ms = self.pauses_ms, []
        return max(pauses)

    def size(self) -> dict[str, int]:
        """The least of several looks, which leaves out what is held only for a moment."""
        folder, looks = Path(f"/proc/{self.process.pid}"), []
        for _ in range(10):
            self.await_progress()
            status = dict(it.split(":", 1) for it in (folder / "status").read_text().splitlines())
            look = {f"{name} KiB": int(status[name].split()[0]) for name in ["RssAnon", "VmSize"]}
            look["mappings"] = (folder / "maps").read_text().count("\n")
            look["files"], look["threads"] = len(os.listdir(folder / "fd")), int(status["Threads"])
            looks.append(look)
        return {name: min(look[name] for look in looks) for name in MAX_GROWTH}

    def attach(self, duration: str, kill_after: float | None = None) -> bool:
        """Returns whether `floodmark` was killed."""
        flags = ["--quiet", "--force", "--duration", duration, "-o", str(RECORDING)]
        with subprocess.Popen([ARGS.floodmark, "attach", str(self.process.pid), *flags]) as command:
            try:
                code = command.wait(TIMEOUT if kill_after is None else kill_after)
            except subprocess.TimeoutExpired:
                command.kill()
                assert kill_after is not None, "floodmark hangs"
                return True
        assert code == 0, f"floodmark ended with {code}"
        return False


@contextmanager
def running(*command: str | Path, is_server: bool = False) -> Iterator[Target]:
    # A thread that spins while it waits would slow its own process on a small machine.
    env = {**os.environ, "OMP_WAIT_POLICY": "passive"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            target = Target(process)
            target.await_progress(lines=3)
            if is_server:
                target.is_server = True
                Thread(target=target.send_requests, daemon=True).start()
            target.await_progress(lines=10, answers=500)
            yield target
        finally:
            process.kill()


def compiled(name: str) -> Path:
    program = Path(SCRATCH.name, name)
    subprocess.run(["gcc", "-O2", "-pthread", "-o", program, PROGRAMS / f"{name}.c"], check=True)
    return program


def report() -> Any:
    return json.loads(subprocess.check_output([ARGS.floodmark, "report", "--json", RECORDING]))


def cycle(
    *command: str | Path,
    is_server: bool = False,
    allocates: bool = True,
    max_growth: dict[str, int] = MAX_GROWTH,
) -> None:
    with running(*command, is_server=is_server) as target:
        target.take_longest_pause_ms()
        target.await_progress(lines=30)
        undisturbed, seconds = target.take_longest_pause_ms(), []
        for _ in range(WARM_UP_CYCLES):
            started = time.monotonic()
            target.attach("100ms")
            seconds.append(time.monotonic() - started)
        before, typical = target.size(), statistics.median(seconds)
        for index in range(ARGS.cycles):
            if index % 10 != 4:
                target.attach("100ms")
            # Squaring favours the start, where the target is stopped and hooked.
            while index % 10 == 4 and not target.attach("100ms", typical * random.random() ** 2):
                pass
            target.await_progress()
        growth = {name: size - before[name] for name, size in target.size().items()}
        longest = target.take_longest_pause_ms()
    print(f"  longest pause {longest:.0f} ms, and {undisturbed:.0f} ms before; growth {growth}")
    assert any(pool["allocations"] for pool in report()["pools"]) == allocates, "wrong recording"
    assert all(growth[name] <= max_growth[name] for name in growth), "it grew"
    assert longest <= MAX_PAUSE_MS, "it paused for too long"


def findings_of_server(keeps: str) -> Any:
    with running(ARGS.python, SERVER, keeps, is_server=True) as target:
        target.take_longest_pause_ms()
        target.attach("5s")
        longest = target.take_longest_pause_ms()
    findings = report()["findings"]
    print(f"  longest pause {longest:.0f} ms;", [(it["severity"], it["kind"]) for it in findings])
    assert longest <= MAX_PAUSE_MS, "it paused for too long"
    return findings


def leak() -> None:
    lines = SERVER.read_text().splitlines()
    cause = next(number for number, line in enumerate(lines, 1) if line.endswith("# cause"))
    findings = findings_of_server("leak")
    assert findings and findings[0]["kind"] == "growth", findings
    place, held_by = findings[0]["location"], findings[0]["held_by"] or []
    assert (Path(place["file"]).name, place["line"]) == (SERVER.name, cause), place
    assert [it["path"] for it in held_by][:1] == ["history[*]"], held_by


def healthy() -> None:
    alarms = [it for it in findings_of_server("lru") if it["severity"] != "info"]
    assert not alarms, alarms


CHECKS: dict[str, Callable[[], None]] = {
    "busy": lambda: cycle(compiled("workers")),
    "idle": lambda: cycle(compiled("sleeper"), allocates=False),
    "tokio": lambda: cycle(ARGS.tokio_server, is_server=True),
    "fastapi": lambda: cycle(ARGS.python, SERVER, "none", is_server=True),
    "torch": lambda: cycle(ARGS.python, PROGRAMS / "torch_loop.py", max_growth=MAX_TORCH_GROWTH),
    "leak": leak,
    "healthy": healthy,
}
failed = []
for check in ARGS.checks or CHECKS:
    print(check, flush=True)
    try:
        CHECKS[check]()
    except AssertionError as error:
        print(f"  FAILED: {error}")
        failed.append(check)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
