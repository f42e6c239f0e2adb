"""Measures a followed call beside a recorded `malloc`: bundled.py FLOODMARK [RUNS].

It needs the static libraries of Debian's libjemalloc-dev and libgoogle-perftools-dev.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import ROOT, WORKLOADS, Command, heading, interleave, measure, row

PAIRS = 4_000_000
LIBRARIES = {
    "glibc": [],
    "static jemalloc": ["-l:libjemalloc_pic.a", "-lm"],
    "static tcmalloc": ["-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"],
}


def main() -> None:
    floodmark, runs = sys.argv[1], int((sys.argv[2:] or ["5"])[0])
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        record = [floodmark, "run", "--quiet", "--force", "-o", f"{folder}/run.fmk"]
        contenders = {}
        for number, (name, flags) in enumerate(LIBRARIES.items()):
            churn = Path(folder, f"churn{number}")
            build: Command = ["gcc", "-O2", "-g", "-pthread", "-no-pie", WORKLOADS / "churn.c"]
            subprocess.run([*build, *flags, "-o", churn], check=True)
            contenders[name] = partial(measure, [churn, str(PAIRS), "1"])
            contenders[f"run {name}"] = partial(measure, [*record, churn, str(PAIRS), "1"])
        costs = interleave(runs, dict(contenders))
    added = {name: costs[f"run {name}"].cpu_s - costs[name].cpu_s for name in LIBRARIES}
    heading("Allocator", "Plain, CPU s", "`run` adds, ns a pair", "Times glibc's")
    for name, seconds in added.items():
        ratio = seconds / added["glibc"]
        row(name, f"{costs[name].cpu_s:.2f}", f"{seconds * 1e9 / PAIRS:.0f}", f"{ratio:.2f}")


if __name__ == "__main__":
    main()
