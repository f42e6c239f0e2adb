"""Times commands on a machine whose speed drifts.

The commands of a round all start at once, and then take turns of a fraction of a second while the
others are stopped. So each meets the same slow and fast spells, which cancel in a ratio.
"""

import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

Command = Sequence[str | Path]

# The shortest command's turn. It is long beside the time that it takes to fill the caches again.
TURN_S = 0.05


@dataclass(frozen=True)
class Job:
    command: Command
    stdin: Path = Path(os.devnull)
    environment: dict[str, str] = field(default_factory=dict)

    def under(self, *prefix: str | Path) -> "Job":
        return Job([*prefix, *self.command], self.stdin, self.environment)


@dataclass(frozen=True)
class Cost:
    """Of a command and all that it waited for. The RSS is the largest among them."""

    cpu_s: float
    rss_bytes: int


class Running:
    def __init__(self, job: Job) -> None:
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115 - read when the command ends
        self.cost: Cost | None = None
        self.ran_s = 0.0
        with job.stdin.open("rb") as stdin:
            self.child = subprocess.Popen(
                job.command,
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=self.errors,
                env=os.environ | job.environment,
                process_group=0,
            )

    def wait(self, options: int = 0) -> None:
        pid, status, usage = os.wait4(self.child.pid, options)
        if pid:
            self.child.returncode = os.waitstatus_to_exitcode(status)
            self.errors.seek(0)
            if self.child.returncode != 0:
                errors = self.errors.read().decode(errors="replace")
                sys.exit(f"{self.child.args!r} failed:\n{errors}")
            self.cost = Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)

    def send(self, number: signal.Signals) -> None:
        if self.child.returncode is None:
            os.killpg(self.child.pid, number)

    def take_turn(self, seconds: float) -> None:
        self.send(signal.SIGCONT)
        time.sleep(seconds)
        self.ran_s += seconds
        self.wait(os.WNOHANG)
        self.send(signal.SIGSTOP)


def measure(job: Job) -> Cost:
    running = Running(job)
    running.wait()
    assert running.cost
    return running.cost


def interleave(rounds: int, jobs: dict[str, Job]) -> list[dict[str, Cost]]:
    """The costs in each round. An extra first one sizes the turns, so that all end together."""
    turns, results = dict.fromkeys(jobs, TURN_S), []
    for number in range(rounds + 1):
        # Whichever starts first is a little slower, so each has that place in turn.
        first = number % len(jobs)
        order = [*jobs][first:] + [*jobs][:first]
        running: dict[str, Running] = {}
        try:
            for name in order:
                running[name] = Running(jobs[name])
                running[name].take_turn(turns[name])
            while left := [name for name, it in running.items() if not it.cost]:
                for name in left:
                    running[name].take_turn(turns[name])
        finally:
            for it in running.values():
                it.send(signal.SIGKILL)
        shortest_s = min(it.ran_s for it in running.values())
        turns = {name: TURN_S * it.ran_s / shortest_s for name, it in running.items()}
        results.append({name: it.cost for name, it in running.items() if it.cost})
    return results[1:]


@dataclass(frozen=True)
class Median:
    """With five values or more, the true median lies in the range at least nine times in ten."""

    value: float
    low: float
    high: float

    @staticmethod
    def of(values: Iterable[float]) -> "Median":
        ordered = sorted(values)
        count, skipped = len(ordered), 0
        while sum(math.comb(count, it) for it in range(skipped + 2)) <= 0.05 * 2**count:
            skipped += 1
        return Median(statistics.median(ordered), ordered[skipped], ordered[-1 - skipped])

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"
