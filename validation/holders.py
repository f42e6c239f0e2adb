"""Holds the search for Python's references to its promises: no effect, and little time or memory.

usage: holders.py FLOODMARK PYTHON [harmless] [limits] [cost]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
FLOODMARK, PYTHON, *CHECKS = sys.argv[1:]
SCRATCH = tempfile.TemporaryDirectory()
MIB = 1 << 20
OFF = "--no-python-references"
PRINT_LOSSES = """import runpy, sys, torch
backward = torch.Tensor.backward
torch.Tensor.backward = lambda loss: print("loss", loss.item().hex()) or backward(loss)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""


def run(*command: str | Path) -> str:
    env = {**os.environ, "SECRET": "word_from_outside", "PYTHONHASHSEED": "0"}
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=env, check=True).stdout


def record(flags: list[str], *script: str | Path) -> tuple[str, Any, float]:
    """Returns the output, the report and the CPU seconds."""
    path, before = Path(SCRATCH.name, "run.fmk"), os.times()
    output = run(FLOODMARK, "run", "--quiet", "--force", "-o", path, *flags, "--", PYTHON, *script)
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return output, json.loads(run(FLOODMARK, "report", "--json", "--top", "1", path)), seconds


def searches(report: Any) -> list[Any]:
    return [search for process in report["processes"] for search in process["searches"]]


def harmless() -> None:
    script = [str(PROGRAMS / "host/watchful.py"), "torch"]
    output, report, _ = record([], *script)
    assert output == run(PYTHON, *script)
    paths = {it["path"] for finding in report["findings"] for it in finding["held_by"] or []}
    assert any("grad_fn" in path for path in paths), paths
    print(f"{len(searches(report))} searches changed none of {len(json.loads(output)[0])} calls")


def limits() -> None:
    for shape in ["list", "dict", "square", "chain", "garbage", "buffers"]:
        script = [str(PROGRAMS / "host/many_objects.py"), shape, "10000000"]
        on, off = (record(flags, *script)[1] for flags in ([], [OFF]))
        added = on["processes"][0]["peak_rss_bytes"] - off["processes"][0]["peak_rss_bytes"]
        longest = max(searches(on), key=lambda search: search["pause_ns"])
        seconds, last = longest["pause_ns"] / 1e9, searches(on)[-1]["extent"]
        print(
            f"{shape:8} longest pause {seconds:.2f} s, {added / MIB:+.1f} MiB, last search {last}"
        )
        assert seconds <= 1 and added <= 64 * MIB and not searches(off)


def cost() -> None:
    """Two runs differ by more than the search takes, so it is measured by its own pauses."""
    train = str(PROGRAMS / "training/train_gpt.py")
    script = ["-c", PRINT_LOSSES, train, "--steps", "7"]
    losses, report, _ = record([], *script)
    assert losses == run(PYTHON, *script) and losses.count("loss") == 7 and searches(report)
    for steps in ["3", "20"]:
        shares = []
        for _ in range(3):
            _, report, seconds = record([], train, "--steps", steps)
            # The script's own variables explain its growth, so no search needs the libraries'.
            assert {search["extent"] for search in searches(report)} == {"own-code"}
            shares.append(sum(search["pause_ns"] for search in searches(report)) / 1e9 / seconds)
        share = statistics.median(shares)
        print(f"{steps} steps: {share:.2%} of the CPU time, {min(shares):.2%} to {max(shares):.2%}")
        assert share <= 0.02


for check in CHECKS:
    {"harmless": harmless, "limits": limits, "cost": cost}[check]()
