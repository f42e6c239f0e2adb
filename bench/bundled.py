"""Measures a followed call beside a recorded `malloc`: bundled.py FLOODMARK [ROUNDS].

It needs the static libraries of Debian's libjemalloc-dev and libgoogle-perftools-dev.
"""

import subprocess
import sys
from statistics import median

from harness import WORKLOADS, added_s, heading, recorded, row, scratch_folder
from timing import Command, Job, Median, interleave

PAIRS = 4_000_000
LIBRARIES = {
    "glibc": [],
    "static jemalloc": ["-l:libjemalloc_pic.a", "-lm"],
    "static tcmalloc": ["-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"],
}


def main() -> None:
    floodmark, count = sys.argv[1], int((sys.argv[2:] or ["9"])[0])
    with scratch_folder() as folder:
        jobs = {}
        for number, (name, flags) in enumerate(LIBRARIES.items()):
            churn = folder / f"churn{number}"
            build: Command = ["gcc", "-O2", "-g", "-pthread", "-no-pie", WORKLOADS / "churn.c"]
            subprocess.run([*build, *flags, "-o", churn], check=True)
            jobs[name] = Job([churn, str(PAIRS), "1"])
            jobs[f"run {name}"] = recorded(jobs[name], floodmark, churn.with_suffix(".fmk"))
        rounds = interleave(count, jobs)
    added = [{name: added_s(it, f"run {name}", name) for name in LIBRARIES} for it in rounds]
    heading("Allocator", "Plain, CPU s", "`run` adds, ns a pair", "Times glibc's")
    for name in LIBRARIES:
        row(
            name,
            f"{median(it[name].cpu_s for it in rounds):.2f}",
            f"{median(it[name] for it in added) * 1e9 / PAIRS:.0f}",
            f"{Median.of(it[name] / it['glibc'] for it in added):.2f}",
        )


if __name__ == "__main__":
    main()
