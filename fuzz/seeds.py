"""Writes the first inputs of a fuzz target: seeds.py TARGET FOLDER"""

import gzip
import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

CRATES = Path(__file__).resolve().parents[1] / "crates"
DATA_CHUNK = re.compile(b"FMKc\x01\x01\0\0")
ASKS = """contents job overview timeline lifetimes flame sites details blocks block map stacks
source sitelist siteamounts whatif fit diff"""
RANGE = {"from": 0, "to": 10**9}
# A query ignores the fields that it does not have.
FIELDS = json.loads("""{
    "process": 0, "subject": 0, "file": 0, "old": 0, "new": 0, "columns": 64, "limit": 10,
    "by": "site", "frames": "all", "group": "line", "choice": "largest", "search": "",
    "handle": "0", "event": 9, "key": "0", "sites": [0], "order": "pinned",
    "rows": {"search": "0x10", "sort": "born", "ascending": false, "limit": 10}
}""") | {"range": RANGE}


def bare_chunks(path: Path) -> bytes:
    """A recording's compressed chunks, in the form that `fuzz_targets/recording.rs` reads."""
    file = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    bare = b""
    for header in (match.start() for match in DATA_CHUNK.finditer(file)):
        bare += file[header + 8 : header + 32]
        start = header + 60
        for length in struct.unpack_from("<I8xI", file, header + 32):
            stored, start = file[start : start + length], start + length
            bare += (stored and subprocess.check_output(["zstd", "-dc"], input=stored)) + b"FMKs"
    return bare


def seeds(target: str) -> list[bytes]:
    if target == "recording":
        paths = sorted((CRATES / "floodmark-cli/tests/cli/stored").rglob("*.fmk*"))
        if folder := os.environ.get("FLOODMARK_FUZZ_SEEDS"):
            paths += sorted(Path(folder).glob("*.fmk"))
        return [bare_chunks(path) for path in paths]
    if target == "query":
        whens = ["peak", {"event": 9}, {"range": RANGE}]
        queries = ({"ask": ask, "when": when} for ask in ASKS.split() for when in whens)
        return [json.dumps(query | FIELDS).encode() for query in queries]
    if target == "http":
        return [b"POST /query?a HTTP/1.1\r\nHost: a\r\nOrigin: b\r\nContent-Length: 2\r\n\r\n{}"]
    fixtures = (CRATES / "floodmark-interop/tests/fixtures").glob(f"*.{target}")
    return [path.read_bytes() for path in sorted(fixtures)]


if __name__ == "__main__":
    for number, seed in enumerate(seeds(sys.argv[1])):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
