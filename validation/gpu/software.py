"""Checks the Vulkan layer on real programs: software.py FLOODMARK FOLDER wgpu PROGRAM
or software.py FLOODMARK FOLDER burn PROGRAM, or software.py FLOODMARK FOLDER llama COMMAND...
"""

import csv
import json
import os
import re
import subprocess
import sys
from typing import Any

FLOODMARK, FOLDER, CHECK, *COMMAND = sys.argv[1:]
MIB = 1 << 20
SEGMENT_ALIGNMENT = 1 << 16
RECORDING = os.path.join(FOLDER, f"{CHECK}.fmk")


def record(*options: str) -> tuple[subprocess.CompletedProcess[str], Any, Any]:
    """The run, its report, and the report's `vulkan` pool."""
    done = subprocess.run(
        [FLOODMARK, "run", "-q", "--force", "-o", RECORDING, *options, "--", *COMMAND],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    as_json = [FLOODMARK, "report", RECORDING, "--json", "--top=0"]
    report = json.loads(subprocess.check_output(as_json))
    pools = [pool for pool in report["pools"] if pool["name"] == "vulkan"]
    assert report["complete"] and pools, done.stderr
    return done, report, pools[0]


def live_addresses() -> dict[str, int]:
    export = [FLOODMARK, "export", RECORDING, "--pool=vulkan", "--to=csv", "-o-"]
    blocks = csv.DictReader(subprocess.check_output(export, text=True).splitlines())
    return {row["label"]: int(row["address"], 0) for row in blocks if row["live_at_end"] == "true"}


def wgpu() -> None:
    done, report, pool = record()
    assert done.returncode == 0 and "VUID" not in done.stdout + done.stderr, done
    reserved, *lines = done.stdout.splitlines()
    assert pool["end_reserved_bytes"] == int(reserved)
    seen = {site["label"]: site["bytes_at_end"] for site in pool["sites"] if site["bytes_at_end"]}
    assert len(seen) == len(lines) and sum(seen.values()) == pool["end_bytes"], (seen, lines)
    addresses = live_addresses()
    for offset, size, name in (line.split(" ", 2) for line in lines):
        # wgpu counts the gap that aligns a block as a part of it.
        gap = (addresses[name] - int(offset)) % SEGMENT_ALIGNMENT
        print(f"{name}: wgpu {size}, Floodmark {seen[name]} after a gap of {gap}")
        assert int(size) == gap + seen[name]
    unused = [each["saving_bytes"] for each in report["findings"] if each["kind"] == "unused"]
    assert unused == [seen["forgotten"]], unused


def burn() -> None:
    done, _, pool = record()
    plain = subprocess.check_output(COMMAND, text=True)
    assert done.returncode == 0 and done.stdout == plain, (done, plain)
    *losses, reserved = done.stdout.split()
    assert float(losses[-1]) < float(losses[0]), losses

    def is_page(site: Any) -> bool:
        names = [frame["function"] or "" for frame in site["stack"]]
        return any(name.endswith("WgpuMemManager::reserve") for name in names)

    pages = sum(site["bytes_at_end"] for site in pool["sites"] if is_page(site))
    print(f"burn's main pools: its own figure {reserved}, Floodmark {pages}")
    assert pages == int(reserved)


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
    {"wgpu": wgpu, "burn": burn, "llama": llama}[CHECK]()
