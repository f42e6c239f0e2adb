"""Holds the pools of bundled allocators to their libraries' own figures.

bundled.py FLOODMARK figures PYTHON LIBRARY...
bundled.py FLOODMARK tensorflow PYTHON
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

WORKLOADS = Path(__file__).resolve().parents[1] / "programs/workloads"
FLOODMARK, CHECK, PYTHON, *LIBRARIES = sys.argv[1:]
SCRATCH = tempfile.TemporaryDirectory()


def run(*command: str | Path) -> str:
    env = {**os.environ, "TF_CPU_ALLOCATOR_USE_BFC": "true"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


def record(name: str, *script: str | Path) -> tuple[str, Any, list[Any]]:
    """Returns the output, the report, and each process's pools of this name."""
    path = Path(SCRATCH.name, "run.fmk")
    output = run(FLOODMARK, "run", "--quiet", "--force", "-o", path, "--", PYTHON, *script)
    report = json.loads(run(FLOODMARK, "report", "--json", "--top", "1", path))
    assert report["complete"] and not [it for it in report["warnings"] if name in it], report
    return output, report, [pool for pool in report["pools"] if pool["name"] == name]


def figures(library: str) -> None:
    script = [str(WORKLOADS / "library_figures.py"), library]
    output, _, pools = record(library, *script)
    *results, theirs = output.split()
    assert results == run(PYTHON, *script).split()[:-1]
    assert len({pool["process"] for pool in pools if pool["allocations"]}) == 2
    ours = sum(pool["before_teardown_bytes"] for pool in pools if pool["process"] == 0)
    carrier = pools[0]["bundled"]
    print(
        f"{carrier['allocator']} in {carrier['module']}: {ours} B live; the library says {theirs}"
    )
    assert theirs == "None" or abs(ours / int(theirs) - 1) <= 0.02


def tensorflow() -> None:
    _, report, [pool] = record("tensorflow", WORKLOADS / "tensorflow_leak.py")
    finding, gained = report["findings"][0], pool["growth"][0]["gained_bytes"]
    print(finding["summary"])
    assert finding["evidence"]["pool"] == "tensorflow" and finding["location"]["line"] == 9
    assert abs(gained / (80 << 20) - 1) <= 0.1


if CHECK == "tensorflow":
    tensorflow()
for library in LIBRARIES:
    figures(library)
