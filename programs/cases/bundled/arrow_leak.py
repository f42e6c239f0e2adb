"""Keeps a 10-row slice of each shard, and so its whole column of 16 MB.

Like https://github.com/apache/arrow/issues/47266, the memory grows inside Arrow's own pool.
"""

import pyarrow as pa
import pyarrow.compute as pc

warm = pa.array([1, 2, 3])
previews = []
for _ in range(30):
    column = pc.random(2_000_000)  # cause
    previews.append(column.slice(0, 10))
