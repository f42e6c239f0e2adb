"""Trains a small model for ten steps, again and again from the same seed.

After each run it prints the last loss, and the longest step in ms.
"""

import time

import torch
from torch import nn


def train(step_ends: list[float]) -> float:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 10))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        loss = nn.functional.cross_entropy(model(torch.randn(256, 128)), torch.arange(256) % 10)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step_ends.append(time.monotonic())
    return float(loss.detach())


torch.set_num_threads(2)
train([])
ends = [time.monotonic()]
while True:
    ends = ends[-1:]
    result = train(ends)
    longest = max(end - start for start, end in zip(ends, ends[1:], strict=False))
    print(result.hex(), f"{longest * 1e3:.1f}", flush=True)
