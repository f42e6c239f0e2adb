"""Asks a CUDA build of PyTorch whether it accepts each setting in the tests of `whatif`."""

import importlib
from pathlib import Path

TABLE = Path(__file__).resolve().parents[2] / "crates/floodmark-whatif/tests/fixtures/settings.tsv"
apply = importlib.import_module("torch")._C._accelerator_setAllocatorSettings

rows = [line.split("\t") for line in TABLE.read_text().splitlines()]
for expected, conf in rows:
    # This one outlasts the call that sets it.
    apply("large_segment_size_mb:20")
    try:
        apply(conf)
        verdict = "accepted"
    except (ValueError, RuntimeError):
        verdict = "refused"
    assert verdict == expected, f"PyTorch {verdict} {conf}"
print(f"PyTorch agrees on {len(rows)} settings")
