"""usage: library_figures.py arrow|duckdb|polars. Works in threads and after a fork.

Prints a digest of the results, and then the bytes that the library says that it has in use.
"""

import importlib
import os
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

mode = sys.argv[1]
library = importlib.import_module({"arrow": "pyarrow"}.get(mode, mode))
kept: list[Any] = []


def work(number: int) -> Any:
    rows = 400_000 + 1000 * number
    if mode == "arrow":
        compute = importlib.import_module("pyarrow.compute")
        table = library.table({"key": compute.bit_wise_and(library.array(range(rows)), 1023)})
        kept.append(compute.multiply(table["key"], number))
        return table.group_by("key").aggregate([("key", "sum")]).sort_by("key").to_pydict()
    if mode == "polars":
        frame = library.DataFrame({"key": library.int_range(rows, eager=True) % 1024})
        kept.append(frame * number)
        return frame.group_by("key").len().sort("key").rows()
    cursor = connection.cursor()
    cursor.execute(f"create table t{number} as select hash(range) as h from range({4 * rows})")
    return cursor.execute(
        f"select h % 97, count(*) from t{number} group by 1 order by 1"
    ).fetchall()


def in_use() -> Any:
    if mode == "duckdb":
        return connection.execute("select sum(memory_usage_bytes) from duckdb_memory()").fetchone()[
            0
        ]
    return library.total_allocated_bytes() if mode == "arrow" else None


# The libraries' own threads do not survive a fork, so the child works while there are none.
connection = library
if mode == "duckdb":
    connection.execute("set threads = 1")
if os.fork() == 0:
    print(zlib.crc32(repr(work(99)).encode()), flush=True)
    os._exit(0)
os.wait()
if mode == "duckdb":
    connection.execute("set threads = 4")
with ThreadPoolExecutor(4) as pool:
    print(zlib.crc32(repr(list(pool.map(work, range(16)))).encode()))
print(in_use(), flush=True)
os._exit(0)
