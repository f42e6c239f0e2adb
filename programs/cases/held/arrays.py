"""usage: arrays.py MODE. Each mode keeps an array of another library from every step."""

import importlib
import sys
from typing import Any

import numpy as np

SIDE = 512


def work(step: int) -> Any:
    match mode:
        case "numpy":
            return np.full((SIDE, SIDE), step)  # cause: numpy
        case "numpy_view":
            return np.full((SIDE, SIDE), step)[0, :8]  # cause: numpy_view
        case "jax":
            return library.numpy.full((SIDE, SIDE), step).block_until_ready()
        case "arrow":
            return library.table({"values": library.repeat(step, SIDE * SIDE)})  # cause: arrow
        case "image":
            return library.new("RGB", (SIDE, SIDE), step)  # cause: image


mode = sys.argv[1]
module = {"jax": "jax", "arrow": "pyarrow", "image": "PIL.Image"}.get(mode, "numpy")
library = importlib.import_module(module)
results = []
for step in range(40):
    results.append(work(step))
