"""usage: pd_pipeline.py pandas|arrow|polars. Each batch keeps 4 MB, and one spikes by 160 MB."""

import importlib
import sys
from typing import Any

import numpy as np

ROWS = 500_000
mode = sys.argv[1]
library = importlib.import_module({"arrow": "pyarrow"}.get(mode, mode))
source: Any
if mode == "pandas":
    text = library.array(["abcd"] * ROWS, dtype="string[pyarrow]")
    source = library.DataFrame({"a": np.arange(ROWS), "s": text})
elif mode == "arrow":
    compute = importlib.import_module("pyarrow.compute")
    source = library.array(np.arange(ROWS))
else:
    source = library.DataFrame({"a": np.arange(ROWS)})


def work() -> Any:
    if mode == "pandas":
        return source.sort_values("a", ascending=False).s.str.len().sum()
    if mode == "arrow":
        return compute.sum(compute.multiply(source, 3))
    return source.sort("a", descending=True)["a"].sum()


def leak() -> Any:
    if mode == "pandas":
        return source.s.str.upper()  # cause: pandas
    if mode == "arrow":
        return compute.add(source, 1)  # cause: arrow
    return source.select(library.col("a") + 1)  # cause: polars


def spike() -> int:
    if mode == "pandas":
        return len(source.s.str.repeat(80))
    if mode == "arrow":
        return len(library.concat_arrays([source] * 40))
    return len(library.concat([source] * 40, rechunk=True))


kept = []
for batch in range(30):
    work()
    kept.append(leak())
    if batch == 10:
        spike()
