"""Each batch leaves a table of 4 MB behind, and one spikes by 160 MB."""

import duckdb

connection = duckdb.connect()
connection.execute("set threads = 2")


def spike() -> None:
    connection.execute("create temp table big as select hash(range) from range(20_000_000)")
    connection.execute("drop table big")


for batch in range(30):
    query = f"create temp table stage_{batch} as select hash(range) as h from range(491_520)"
    connection.execute(query)  # cause
    connection.execute(f"select max(h) from stage_{batch}").fetchall()
    if batch == 10:
        spike()
