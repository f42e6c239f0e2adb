"""Checks the Vulkan layer on real programs: software.py FLOODMARK FOLDER wgpu PROGRAM
or software.py FLOODMARK FOLDER llama COMMAND...
"""

import json
import os
import re
import subprocess
import sys
from typing import Any

FLOODMARK, FOLDER, CHECK, *COMMAND = sys.argv[1:]
MIB = 1 << 20


def record(*options: str) -> tuple[subprocess.CompletedProcess[str], Any, Any]:
    """The run, its report, and the report's `vulkan` pool."""
    path = os.path.join(FOLDER, f"{CHECK}.fmk")
    done = subprocess.run(
        [FLOODMARK, "run", "-q", "--force", "-o", path, *options, "--", *COMMAND],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    report = json.loads(subprocess.check_output([FLOODMARK, "report", path, "--json", "--top=0"]))
    pools = [pool for pool in report["pools"] if pool["name"] == "vulkan"]
    assert report["complete"] and pools, done.stderr
    return done, report, pools[0]


def wgpu() -> None:
    done, report, pool = record()
    assert done.returncode == 0 and "VUID" not in done.stdout + done.stderr, done
    reserved, *lines = done.stdout.splitlines()
    assert pool["end_reserved_bytes"] == int(reserved)
    seen = {site["label"]: site["bytes_at_end"] for site in pool["sites"] if site["bytes_at_end"]}
    assert len(seen) == len(lines) and sum(seen.values()) == pool["end_bytes"], (seen, lines)
    for offset, size, name in (line.split(" ", 2) for line in lines):
        print(f"{name}: wgpu {size}, Floodmark {seen[name]}")
        # wgpu's figure includes the gap that aligns the block.
        assert int(size) - seen[name] in {-int(offset) % (1 << bits) for bits in range(17)}
    unused = [each["saving_bytes"] for each in report["findings"] if each["kind"] == "unused"]
    assert unused == [seen["forgotten"]], unused


def llama() -> None:
    done, report, pool = record()
    assert done.returncode == 0, done.stderr
    arenas = re.findall(r"Vulkan0 +(model|KV|compute) buffer size = +([\d.]+) MiB", done.stderr)
    seen = [f"{site['bytes_at_peak'] / MIB:.2f}" for site in pool["sites"]]
    print(f"logged {arenas}, recorded {seen}")
    assert len(arenas) == 3 and all(size in seen for _, size in arenas)
    assert any(each["name"] == "ggml" and each["parent"] == pool["id"] for each in report["pools"])

    done, _, pool = record("--limit", f"vulkan:0={pool['peak_bytes'] * 5 // 6}")
    print(f"under a limit: status {done.returncode}, verdict {pool['ooms'][0]['verdict']}")
    assert done.returncode != 0


if __name__ == "__main__":
    {"wgpu": wgpu, "llama": llama}[CHECK]()
