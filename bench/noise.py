"""Shows how small a change the benchmarks can see on this machine: noise.py [ROUNDS].

It times `churn` against itself, and against 5% more of the same work.
"""

import sys

from harness import compiled, heading, row, scratch_folder
from timing import Job, Median, interleave

PAIRS = 1_000_000


def main() -> None:
    with scratch_folder() as folder:
        churn = compiled("churn", folder)
        shares = {"first": 100, "The same work": 100, "5% more work": 105}
        jobs = {name: Job([churn, str(PAIRS * it // 100), "1"]) for name, it in shares.items()}
        rounds = interleave(int((sys.argv[1:] or ["41"])[0]), jobs)
    heading("Command", "Times the first's CPU")
    for name in list(jobs)[1:]:
        row(name, f"{Median.of(it[name].cpu_s / it['first'].cpu_s for it in rounds):.3f}")


if __name__ == "__main__":
    main()
