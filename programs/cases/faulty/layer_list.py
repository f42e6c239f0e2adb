"""Nothing leaks, but the first pass through a list of layers does not fit: layer_list.py BATCH"""

import sys

import torch
from torch import nn

torch.set_num_threads(1)
layers = nn.ModuleList(
    nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64)) for _ in range(12)
)
optimizer = torch.optim.AdamW(layers.parameters())
for _ in range(3):
    x = torch.randn(int(sys.argv[1]), 64)
    for layer in layers:
        x = layer(x)  # cause
    x.mean().backward()
    optimizer.step()
    optimizer.zero_grad()
