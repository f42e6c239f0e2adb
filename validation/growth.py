"""Records real programs with no marks, and checks which are said to grow, and what holds that.

python growth.py FLOODMARK CANDLE_MINILM MODEL_FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

WORKLOADS = Path(__file__).resolve().parent.parent / "programs/workloads"
CANDLE_HOLDER = "the main thread's stack → block from candle_minilm::main (main.rs:26)"

PRELUDE = """
import collections, functools, json, random, re, zlib
random.seed(1)
def ragged(): return bytes(random.randrange(1 << 10, 1 << 19))
def document(): return [{"id": n, "name": str(n) * 9} for n in range(random.randrange(100, 900))]
"""
# Each is what comes first, and the body of a loop over `step`.
STEADY = {
    "temporaries": ("", "ragged()"),
    "the latest result": ("", "latest = ragged()"),
    "a ring": ("ring = collections.deque(maxlen=20)", "ring.append(ragged())"),
    "a ring filled late": ("ring = collections.deque(maxlen=160)", "ring.append(ragged())"),
    "an LRU cache": (
        "cached = functools.lru_cache(32)(lambda key: ragged())",
        "cached(random.randrange(500))",
    ),
    "a table of few keys": ("table = {}", "table.setdefault(random.randrange(25), ragged())"),
    "random replacement": ("table = {}", "table[random.randrange(30)] = ragged()"),
    "warm-up": ("kept = []", "block = ragged()\n    if step < 10: kept.append(block)"),
    "loading first": ("weights = [bytes(1 << 20) for _ in range(90)]", "zlib.crc32(ragged())"),
    "a flushed batch": (
        "batch = []",
        "batch.append(ragged())\n    if len(batch) == 16: batch.clear()",
    ),
    "JSON": ("", "json.loads(json.dumps(document()))"),
    "cached documents": ("ring = collections.deque(maxlen=40)", "ring.append(document())"),
    "compression": ("", "zlib.compress(ragged(), 1)"),
    "a cache of patterns": ("", "re.compile('(a|b)' * 40 + str(step % 50)); ragged()"),
    "collected cycles": (
        "import gc",
        "cycle = [ragged()]; cycle.append(cycle)\n    if step % 15 == 0: gc.collect()",
    ),
    "the largest so far": ("largest = b''", "largest = max(largest, ragged(), key=len)"),
}
LEAKS = {
    "kept buffers": ("kept = []", "kept.append(bytearray(99_999))", 100_000),
    "a longer string": ("log = b''", "log = b''.join([log, b'x' * 5000])", 5000),
}


def python(before: str, body: str) -> list[str]:
    return [sys.executable, "-c", f"{PRELUDE}{before}\nfor step in range(200):\n    {body}"]


def report(floodmark: str, arguments: list[str], status: int = 0) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        run = [floodmark, "run", "--quiet", "-o", f"{folder}/run.fmk", *arguments]
        if subprocess.run(run, check=False, stdout=subprocess.DEVNULL).returncode != status:
            raise RuntimeError(f"{run} did not end with status {status}")
        output = subprocess.check_output([floodmark, "report", "--json", f"{folder}/run.fmk"])
    return json.loads(output)


def rates(floodmark: str, command: list[str]) -> list[int]:
    """The bytes a step of each growing site, largest first."""
    sites = [site for pool in report(floodmark, command)["pools"] for site in pool["growth"]]
    return sorted((site["bytes_per_step"] for site in sites), reverse=True)


def holders(floodmark: str, command: list[str], status: int) -> list[str]:
    """The paths that a native scan gives for the first finding."""
    first = report(floodmark, ["--native-references", *command], status)["findings"][0]
    return [holder["path"] for holder in first["held_by"] or []]


def main() -> int:
    floodmark, candle, model = sys.argv[1:]
    imports = "import argparse, asyncio, decimal, email.message, json, unittest"
    cases: dict[str, tuple[list[str], list[int]]] = {
        **{name: (python(*parts), []) for name, parts in STEADY.items()},
        "an empty script": ([sys.executable, "-c", "pass"], []),
        "imports": ([sys.executable, "-c", imports], []),
        "SQLite": (["sqlite3", ":memory:", f".read {WORKLOADS}/orders.sql"], []),
        "candle, one request": ([candle, model, "1"], []),
        **{name: (python(before, body), [rate]) for name, (before, body, rate) in LEAKS.items()},
        "candle, 3 requests": ([candle, model, "3"], [3 << 19]),
        "candle, 12 requests": ([candle, model, "12"], [3 << 19]),
    }
    wrong = 0
    for name, (command, expected) in cases.items():
        found = rates(floodmark, command)
        wrong += found != expected
        print(f"{'ok  ' if found == expected else 'FAIL'}  {name}: {found}", flush=True)
    for name, arguments, status in [("ending", ["8"], 0), ("killed", ["20", "--kill"], 137)]:
        # In about one run of ten, stale pointers leave the scan undecided. It must never be wrong.
        runs = [holders(floodmark, [candle, model, *arguments], status) for _ in range(5)]
        named = runs.count([CANDLE_HOLDER])
        is_right = named >= 3 and named + runs.count([]) == len(runs)
        wrong += not is_right
        print(f"{'ok  ' if is_right else 'FAIL'}  candle's holder, {name}: {runs}", flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
