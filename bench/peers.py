"""Measures Floodmark beside heaptrack and memray, interleaved, and prints ratios.

    python3 bench/peers.py [--runs 5] [--only NAME ...] [--scale]

Needs gcc, sqlite3, heaptrack, and memray for the Python that runs this.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "workloads"
MIB = 1 << 20

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Workload:
    name: str
    command: Command
    stdin: Path | None = None
    environment: dict[str, str] = field(default_factory=dict)
    is_python: bool = False


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    rss_bytes: int


def measure(command: Command, workload: Workload | None = None) -> Cost:
    """The CPU time of a command and all that it waited for, and the largest RSS among them."""
    source = workload.stdin if workload and workload.stdin else Path(os.devnull)
    environment = os.environ | (workload.environment if workload else {})
    with source.open("rb") as stdin, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=errors, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode(errors='replace')}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def interleave(runs: int, contenders: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """Takes turns, so that noise falls on all alike, and keeps each one's minima."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(runs)]
    return {
        name: Cost(min(r[name].cpu_s for r in rounds), min(r[name].rss_bytes for r in rounds))
        for name in contenders
    }


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


@dataclass(frozen=True)
class Bench:
    floodmark: Path
    folder: Path
    runs: int

    @property
    def recording(self) -> Path:
        return self.folder / "run.fmk"

    def record(self, workload: Workload) -> Cost:
        self.recording.unlink(missing_ok=True)
        prefix: Command = [self.floodmark, "run", "--quiet", "-o", self.recording, "--"]
        return measure([*prefix, *workload.command], workload)

    def heaptrack(self, workload: Workload) -> Cost:
        return measure(["heaptrack", "-o", self.folder / "heaptrack", *workload.command], workload)

    def memray(self, workload: Workload) -> Cost:
        python, *script = workload.command
        options: Command = ["-q", "--native", "--force", "-o", self.folder / "memray.bin"]
        return measure([python, "-m", "memray", "run", *options, *script], workload)

    def compare_recording(self, workload: Workload) -> None:
        contenders: dict[str, Callable[[], Cost]] = {
            "plain": lambda: measure(workload.command, workload),
            "floodmark": lambda: self.record(workload),
            "heaptrack": lambda: self.heaptrack(workload),
        }
        if workload.is_python:
            contenders["memray"] = lambda: self.memray(workload)
        costs = interleave(self.runs, contenders)
        added = {name: cost.cpu_s - costs["plain"].cpu_s for name, cost in costs.items()}

        def peer(name: str) -> str:
            if name not in added:
                return "not run"
            return f"{added[name]:.2f} ({added[name] / added['floodmark']:.1f}x)"

        report = subprocess.check_output([self.floodmark, "report", "--json", self.recording])
        (process,) = json.loads(report)["processes"]
        row(
            workload.name,
            f"{costs['plain'].cpu_s:.2f}",
            f"{added['floodmark']:.2f}",
            peer("heaptrack"),
            peer("memray"),
            f"{(process['peak_rss_bytes'] - costs['plain'].rss_bytes) / MIB:.1f}",
            f"{self.recording.stat().st_size / process['events']:.2f}",
        )

    def compare_report(self, churn: Path, pairs: int, with_heaptrack: bool) -> None:
        workload = Workload("churn", [churn, str(pairs), "1"])
        self.record(workload)
        contenders = {"floodmark": lambda: measure([self.floodmark, "report", self.recording])}
        if with_heaptrack:
            self.heaptrack(workload)
            (trace,) = self.folder.glob("heaptrack.*")
            contenders["heaptrack"] = lambda: measure(["heaptrack_print", trace])
        costs = interleave(self.runs if with_heaptrack else 1, contenders)
        ours, theirs = costs["floodmark"], costs.get("heaptrack")
        row(
            f"{2 * pairs // 10**6}M",
            f"{ours.cpu_s:.2f}",
            f"{ours.rss_bytes / MIB:.0f}",
            f"{theirs.cpu_s:.2f} ({theirs.cpu_s / ours.cpu_s:.1f}x)" if theirs else "not run",
        )


def workloads(churn: Path) -> list[Workload]:
    script: Command = [sys.executable, WORKLOADS / "json_sort.py"]
    return [
        Workload("json_sort.py", script, environment={"PYTHONMALLOC": "malloc"}, is_python=True),
        Workload("orders.sql", ["sqlite3", ":memory:"], stdin=WORKLOADS / "orders.sql"),
        Workload("churn-1", [churn, "4000000", "1"]),
        Workload("churn-2", [churn, "4000000", "2"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="workloads by name, or `report`")
    parser.add_argument("--scale", action="store_true", help="also report on 200M events")
    parser.add_argument("--floodmark", type=Path, help="measure this binary and build none")
    args = parser.parse_args()
    if missing := [tool for tool in ("gcc", "sqlite3", "heaptrack") if not shutil.which(tool)]:
        sys.exit(f"install {' and '.join(missing)} first")
    if not args.floodmark:
        subprocess.run(["cargo", "build", "--release", "-p", "floodmark-cli"], cwd=ROOT, check=True)

    # Beside the build, since /tmp may be in memory.
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        bench = Bench(args.floodmark or ROOT / "target/release/floodmark", Path(folder), args.runs)
        churn = bench.folder / "churn"
        build: Command = ["gcc", "-O2", "-g", "-pthread", WORKLOADS / "churn.c", "-o", churn]
        subprocess.run(build, check=True)
        print(f"CPU seconds, minima of {args.runs} runs; load {os.getloadavg()[0]:.1f}")

        if chosen := [w for w in workloads(churn) if not args.only or w.name in args.only]:
            peers = ["heaptrack adds", "memray --native adds"]
            heading("Workload", "Plain", "Floodmark adds", *peers, "RSS added, MiB", "Bytes/event")
            for workload in chosen:
                bench.compare_recording(workload)
        if not args.only or "report" in args.only:
            heading("Events", "floodmark report", "Its RSS, MiB", "heaptrack_print")
            bench.compare_report(churn, 10_000_000, with_heaptrack=True)
            if args.scale:
                bench.compare_report(churn, 100_000_000, with_heaptrack=False)


if __name__ == "__main__":
    main()
