"""Measures what options of `run` save or cost: options.py FLOODMARK [ROUNDS [OPTION ...]]."""

import sys
from statistics import median

from harness import added_s, compiled, heading, recorded, row, scratch_folder, workloads
from timing import Median, interleave

OPTIONS = ["--min-size=4KiB", "--metrics=0"]


def main() -> None:
    floodmark, count = sys.argv[1], int((sys.argv[2:] or ["9"])[0])
    options = sys.argv[3:] or OPTIONS
    with scratch_folder() as folder:
        columns = (f"With `{option}`, times that" for option in options)
        heading("Workload", "Plain, CPU s", "`run` adds", *columns)
        for name, plain in list(workloads(compiled("churn", folder)).items())[:3]:
            jobs = {"plain": plain}
            for number, option in enumerate(["", *options]):
                jobs[option] = recorded(plain, floodmark, folder / f"{number}.fmk", *option.split())
            rounds = interleave(count, jobs)
            ratios = (Median.of(added_s(it, o) / added_s(it, "") for it in rounds) for o in options)
            row(
                name,
                f"{median(it['plain'].cpu_s for it in rounds):.2f}",
                f"{median(added_s(it, '') for it in rounds):.2f}",
                *(f"{ratio:.2f}" for ratio in ratios),
            )


if __name__ == "__main__":
    main()
