"""Trains a small network: train.py [--batch 256] [--steps 12] [--device cpu] [--leak]"""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=256)
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--device", default="cpu")
parser.add_argument("--leak", action="store_true", help="keep a slice of each step's output")
options = parser.parse_args()

torch.set_num_threads(1)
torch.set_default_device(options.device)
blocks = [nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 64)) for _ in range(4)]
model = nn.Sequential(*blocks, nn.Linear(64, 256))
optimizer = torch.optim.AdamW(model.parameters())
samples = []
for _ in range(options.steps):
    output = model(torch.randn(options.batch, 8, 64))
    output.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if options.leak:
        samples.append(output.detach()[0, 0, :4])
