"""1,000 uses of `floodmark.record()` in one process are right, quick, and leave nothing behind."""

import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import floodmark
from support import MIB, SLACK

USES, WARM_UP = 1000, 50


def resources() -> dict[str, int]:
    status = Path("/proc/self/status").read_text()
    return {
        **{
            f"{name} in KiB": int(re.findall(rf"{name}:\s*(\d+)", status)[0])
            for name in ["VmRSS", "VmSize"]
        },
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "temporary files": len(os.listdir(tempfile.gettempdir())),
    }


def use(size: int) -> float:
    """Seconds, with the reading of the result."""
    started = time.perf_counter()
    with floodmark.record() as result:
        bytearray(size)
    assert 0 <= (result.peak_bytes or 0) - size < SLACK, result
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as tempfile.tempdir:
    seconds = [use((1 + number % 3 * 2) * MIB) for number in range(WARM_UP)]
    before = resources()
    seconds += [use((1 + number % 3 * 2) * MIB) for number in range(WARM_UP, USES)]
    gained = {name: amount - before[name] for name, amount in resources().items()}

percentiles = statistics.quantiles(seconds, n=100)
print(f"first {seconds[0]:.3f} s, median {percentiles[49]:.3f} s, 99% {percentiles[98]:.3f} s")
print(f"gained after use {WARM_UP}: {gained}")
assert percentiles[98] < 0.1
assert gained.pop("VmRSS in KiB") < 1024 and gained.pop("VmSize in KiB") <= 2048
assert gained.pop("mappings") <= 2 and not any(gained.values())
