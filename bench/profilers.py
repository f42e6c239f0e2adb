"""Measures Floodmark beside heaptrack and memray, interleaved, and prints ratios.

    python3 bench/profilers.py [--runs 5] [--only NAME ...] [--scale]

Needs gcc, sqlite3, heaptrack, and memray for the Python that runs this.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from harness import MIB, ROOT, added_s, compiled, heading, recorded, row, scratch_folder, workloads
from timing import Command, Job, Median, interleave, measure


@dataclass(frozen=True)
class Comparison:
    floodmark: Path
    folder: Path
    rounds: int

    @property
    def recording(self) -> Path:
        return self.folder / "run.fmk"

    def under_heaptrack(self, job: Job) -> Job:
        return job.under("heaptrack", "-o", self.folder / "heaptrack")

    def compare_recording(self, name: str, plain: Job) -> None:
        jobs = {
            "plain": plain,
            "floodmark": recorded(plain, self.floodmark, self.recording),
            "heaptrack": self.under_heaptrack(plain),
        }
        if name.endswith(".py"):
            python, *script = plain.command
            options: Command = ["-q", "--native", "--force", "-o", self.folder / "memray.bin"]
            jobs["memray"] = replace(
                plain, command=[python, "-m", "memray", "run", *options, *script]
            )
        rounds = interleave(self.rounds, jobs)

        def times_ours(peer: str) -> str:
            ratios = (added_s(it, peer) / added_s(it, "floodmark") for it in rounds)
            return f"{Median.of(ratios):.1f}" if peer in jobs else "not run"

        report = subprocess.check_output([self.floodmark, "report", "--json", self.recording])
        (process,) = json.loads(report)["processes"]
        row(
            name,
            f"{median(it['plain'].cpu_s for it in rounds):.2f}",
            f"{Median.of(added_s(it, 'floodmark') for it in rounds):.2f}",
            times_ours("heaptrack"),
            times_ours("memray"),
            f"{(process['peak_rss_bytes'] - rounds[-1]['plain'].rss_bytes) / MIB:.1f}",
            f"{self.recording.stat().st_size / process['events']:.2f}",
        )

    def compare_report(self, churn: Path, pairs: int, with_heaptrack: bool) -> None:
        plain = Job([churn, str(pairs), "1"])
        measure(recorded(plain, self.floodmark, self.recording))
        jobs = {"ours": Job([self.floodmark, "report", self.recording])}
        if with_heaptrack:
            measure(self.under_heaptrack(plain))
            jobs["theirs"] = Job(["heaptrack_print", *self.folder.glob("heaptrack.*")])
        rounds = interleave(self.rounds, jobs)
        ratios = (it["theirs"].cpu_s / it["ours"].cpu_s for it in rounds)
        row(
            f"{2 * pairs // 10**6}M",
            f"{Median.of(it['ours'].cpu_s for it in rounds):.2f}",
            f"{rounds[-1]['ours'].rss_bytes / MIB:.0f}",
            f"{Median.of(ratios):.1f}" if with_heaptrack else "not run",
        )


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

    with scratch_folder() as folder:
        bench = Comparison(args.floodmark or ROOT / "target/release/floodmark", folder, args.runs)
        churn = compiled("churn", folder)
        print(f"CPU seconds, medians of {args.runs} rounds; load {os.getloadavg()[0]:.1f}")

        chosen = [it for it in workloads(churn).items() if not args.only or it[0] in args.only]
        if chosen:
            peers = ["heaptrack adds, times that", "memray --native adds, times that"]
            heading("Workload", "Plain", "Floodmark adds", *peers, "RSS added, MiB", "Bytes/event")
            for name, job in chosen:
                bench.compare_recording(name, job)
        if not args.only or "report" in args.only:
            heading("Events", "floodmark report", "Its RSS, MiB", "heaptrack_print, times that")
            bench.compare_report(churn, 10_000_000, with_heaptrack=True)
            if args.scale:
                bench.compare_report(churn, 100_000_000, with_heaptrack=False)


if __name__ == "__main__":
    main()
