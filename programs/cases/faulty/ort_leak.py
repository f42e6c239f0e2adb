"""Keeps the 768 KiB output of each of 24 ONNX Runtime requests. One long batch makes a spike.

The runtime's arena is off, so each output comes from malloc, unless the last argument is `arena`.
"""

import sys

import numpy as np
import onnxruntime


def feed(batch: int, tokens: int) -> dict[str, np.ndarray]:
    ones = np.ones((batch, tokens), np.int64)
    return {"input_ids": ones, "attention_mask": ones, "token_type_ids": ones * 0}


options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.enable_cpu_mem_arena = sys.argv[-1] == "arena"
session = onnxruntime.InferenceSession(sys.argv[1], options)
kept = []
for request in range(24):
    output = session.run(None, feed(8, 64))[0]  # cause
    kept.append(output)
    if request == 5:
        session.run(None, feed(4, 512))
