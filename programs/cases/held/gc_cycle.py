"""A cycle keeps each step's 4 MiB until the collector runs, so the peak is tens of steps' worth.

From https://github.com/apache/tvm-ffi/pull/327 and
https://github.com/Lightning-AI/lightning-thunder/issues/886
"""

from typing import Any

import torch


class Context:
    hidden: Any
    done: Any
    notes: list[list[str]]


def step() -> float:
    context = Context()
    context.hidden = torch.ones(1 << 20)  # cause
    context.done = lambda: context.hidden
    context.notes = [[] for _ in range(8)]
    return float(context.hidden.sum())


torch.set_num_threads(1)
for _ in range(400):
    step()
