"""The CPU time that each memory profiler adds to a training run.

    python bench/training.py FLOODMARK [ROUNDS [--alone]]

The interpreter needs PyTorch and, unless the peers are left out with --alone, memray.
Each figure includes the writing of the tool's file.
"""

import sys
from statistics import median

from harness import ROOT, heading, recorded, row, scratch_folder
from timing import Command, Job, Median, interleave

TRAIN: Command = [ROOT / "programs/training/train_gpt.py", "--steps", "20"]
UNDER_PROFILER = """
import runpy, sys, torch
_, output, *sys.argv = sys.argv
with torch.profiler.profile(profile_memory=True, with_stack=True, record_shapes=True) as profile:
    runpy.run_path(sys.argv[0], run_name="__main__")
profile.export_chrome_trace(output)
"""


def main() -> None:
    python, plain = sys.executable, Job([sys.executable, *TRAIN])
    with scratch_folder() as folder:
        memray: Command = ["-m", "memray", "run", "--native", "--force", "-o", folder / "run.bin"]
        jobs = {
            "plain": plain,
            "floodmark": recorded(plain, sys.argv[1], folder / "run.fmk"),
        }
        peers = {
            "memray --native": Job([python, *memray, *TRAIN]),
            "torch.profiler": Job([python, "-c", UNDER_PROFILER, folder / "trace.json", *TRAIN]),
        }
        jobs |= {} if "--alone" in sys.argv else peers
        rounds = interleave(int((sys.argv[2:] or ["5"])[0]), jobs)
    heading("Under", "CPU s", "Times plain")
    for name in jobs:
        ratio = Median.of(it[name].cpu_s / it["plain"].cpu_s for it in rounds)
        row(name, f"{median(it[name].cpu_s for it in rounds):.2f}", f"{ratio:.3f}")


if __name__ == "__main__":
    main()
