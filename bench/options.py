"""Measures what options of `run` save or cost: options.py FLOODMARK [RUNS [OPTION ...]]."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import ROOT, compiled, heading, interleave, measure, row, workloads

OPTIONS = ["--min-size=4KiB", "--metrics=0"]


def main() -> None:
    floodmark, runs = sys.argv[1], int((sys.argv[2:] or ["5"])[0])
    options = ["", *(sys.argv[3:] or OPTIONS)]
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        churn = compiled("churn", Path(folder))
        record = [floodmark, "run", "--quiet", "--force", "-o", f"{folder}/run.fmk"]
        heading("Workload", "Plain, CPU s", *(f"`run {option}` adds" for option in options))
        for workload in workloads(churn)[:3]:
            contenders = {"plain": partial(measure, workload.command, workload)}
            for option in options:
                command = [*record, *option.split(), *workload.command]
                contenders[option] = partial(measure, command, workload)
            plain, *recorded = interleave(runs, dict(contenders)).values()
            added = (f"{cost.cpu_s - plain.cpu_s:.2f}" for cost in recorded)
            row(workload.name, f"{plain.cpu_s:.2f}", *added)


if __name__ == "__main__":
    main()
