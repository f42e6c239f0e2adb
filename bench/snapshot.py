"""Times `floodmark report` on a large PyTorch snapshot against Python's bare `pickle.load`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Leaves without tearing the objects down, so that only the load is timed.
LOAD = "import os, pickle, sys; snapshot = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


def measure(command: list[str]) -> tuple[float, int]:
    """Seconds on the clock, and peak resident KiB."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss


def compare(floodmark: str, snapshot: str, runs: int) -> None:
    commands = [[floodmark, "report", snapshot], [sys.executable, "-c", LOAD, snapshot]]
    rounds = [[measure(command) for command in commands] for _ in range(runs)]
    ours, theirs = (min(results) for results in zip(*rounds, strict=True))
    print(f"file              {Path(snapshot).stat().st_size / 2**20:6.0f} MiB")
    print(f"floodmark report  {ours[0]:6.2f} s  {ours[1] / 1024:5.0f} MiB")
    print(f"pickle.load       {theirs[0]:6.2f} s  {theirs[1] / 1024:5.0f} MiB")
    print(f"{theirs[0] / ours[0]:.1f} times faster, in {ours[1] / theirs[1]:.0%} of the memory")


def generate(floodmark: str, snapshot: str, events: int, depth: int) -> None:
    generator = str(Path(__file__).with_name("make_snapshot.py"))
    options = [snapshot, f"--events={events}", f"--depth={depth}"]
    truth = json.loads(subprocess.check_output([sys.executable, generator, *options]))
    report = json.loads(subprocess.check_output([floodmark, "report", "--json", snapshot]))
    if any(report["pools"][0][figure] != value for figure, value in truth.items()):
        sys.exit(f"the report differs from the generator's own figures, {truth}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--floodmark", default="target/release/floodmark")
    parser.add_argument("--snapshot", help="a file to time, in place of a generated one")
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--depth", type=int, default=32, help="frames in each stack")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        snapshot = args.snapshot or f"{folder}/snapshot.pickle"
        if not args.snapshot:
            generate(args.floodmark, snapshot, args.events, args.depth)
        compare(args.floodmark, snapshot, args.runs)


if __name__ == "__main__":
    main()
