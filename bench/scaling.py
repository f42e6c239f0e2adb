"""Records and reports each case at one size and at ten times that, and times start-up.

    python3 bench/scaling.py FLOODMARK [--only NAME ...]

Needs gcc and sqlite3. A ratio near 10 for time, and near 1 for memory unless live blocks or
processes are what grows, is as it should be.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness import MIB, WORKLOADS, compiled, heading, recorded, row, scratch_folder
from timing import Command, Job, measure

START_UP_RUNS = 30


def cases(folder: Path) -> dict[str, Callable[[int], Job]]:
    churn, strain = compiled("churn", folder), compiled("strain", folder)

    def churning(threads: int) -> Callable[[int], Job]:
        return lambda scale: Job([churn, str(4_000_000 * scale), str(threads)])

    def straining(mode: str, count: int) -> Callable[[int], Job]:
        return lambda scale: Job([strain, mode, str(count * scale)])

    def python(scale: int) -> Job:
        script: Command = [sys.executable, WORKLOADS / "json_sort.py", str(12 * scale)]
        return Job(script, environment={"PYTHONMALLOC": "malloc"})

    def sqlite(scale: int) -> Job:
        script = folder / "orders.sql"
        script.write_text(f".open :memory:\n.read '{WORKLOADS / 'orders.sql'}'\n" * scale)
        return Job(["sqlite3"], stdin=script)

    return {
        "json_sort.py": python,
        "orders.sql": sqlite,
        "churn-1": churning(1),
        "churn-2": churning(2),
        "churn-64": churning(64),
        "deep": straining("deep", 500_000),
        "live": straining("live", 1_000_000),
        "handoff": straining("handoff", 2_000_000),
        "processes": straining("processes", 500),
    }


def figures(job: Job, floodmark: Path, recording: Path) -> list[float]:
    """Seconds to run plain, to record and to report, and MiB to record and to report."""
    plain, run = measure(job), measure(recorded(job, floodmark, recording))
    report = measure(Job([floodmark, "report", recording]))
    return [plain.cpu_s, run.cpu_s, report.cpu_s, run.rss_bytes / MIB, report.rss_bytes / MIB]


def is_complete(floodmark: Path, recording: Path) -> bool:
    report = subprocess.check_output([floodmark, "report", "--json", recording])
    return bool(json.loads(report)["complete"])


def median_ms(job: Job) -> float:
    def once() -> float:
        start = time.perf_counter()
        measure(job)
        return 1000 * (time.perf_counter() - start)

    return median(once() for _ in range(START_UP_RUNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("floodmark", type=Path)
    parser.add_argument("--only", nargs="+", help="cases by name, or `start-up`")
    args = parser.parse_args()
    with scratch_folder() as folder:
        floodmark, recording = args.floodmark.resolve(), folder / "run.fmk"
        heading("Case", "Plain, s", "`run`, s", "`report`, s", "`run`, MiB", "`report`, MiB")
        for name, sized in cases(folder).items():
            if args.only and name not in args.only:
                continue
            small = figures(sized(1), floodmark, recording)
            assert is_complete(floodmark, recording), name
            large = figures(sized(10), floodmark, recording)
            pairs = zip(small, large, [2, 2, 2, 0, 0], strict=True)
            row(name, *(f"{one:.{digits}f} → {ten:.{digits}f}" for one, ten, digits in pairs))
        if not args.only or "start-up" in args.only:
            heading("Exits at once", "Plain, ms", "`run --quiet` adds, ms")
            for name, job in {
                "`true`": Job(["true"]),
                "One `malloc`": Job([folder / "strain", "live", "1"]),
                "`ls /`": Job(["ls", "/"]),
            }.items():
                plain, run = median_ms(job), median_ms(recorded(job, floodmark, recording))
                row(name, f"{plain:.1f}", f"{run - plain:.1f}")


if __name__ == "__main__":
    main()
