"""Trains a small model on a GPU for six steps. It exits with 3 if the card is too small."""

import os
import sys
from itertools import pairwise

import torch
from torch import nn


def mlp(batch: int) -> tuple[nn.Module, torch.Tensor]:
    blocks = [
        nn.Sequential(nn.Linear(256, 2048), nn.GELU(), nn.Linear(2048, 256)) for _ in range(6)
    ]
    return nn.Sequential(*blocks), torch.empty(batch, 64, 256)


def gpt(batch: int) -> tuple[nn.Module, torch.Tensor]:
    from train_gpt import GPT, TOKENS

    return GPT(), torch.zeros(batch, TOKENS, dtype=torch.long)


def funnel(batch: int) -> tuple[nn.Module, torch.Tensor]:
    widths = [3000, 1700, 900, 500, 130, 700, 2900]
    layers = [it for pair in pairwise(widths) for it in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers), torch.empty(batch, 50, widths[0])


def convolutions(batch: int) -> tuple[nn.Module, torch.Tensor]:
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 32), (32, 64), (64, 128)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers), torch.empty(batch, 3, 96, 96)


def recommender(batch: int) -> tuple[nn.Module, torch.Tensor]:
    layers = [nn.Embedding(100_000, 48), nn.Flatten(2), nn.Linear(48 * 26, 600), nn.LayerNorm(600)]
    inputs = torch.zeros(batch, 100, 26, dtype=torch.long)
    return nn.Sequential(*layers, nn.Dropout(), nn.Linear(600, 1)), inputs


if __name__ == "__main__":
    torch.backends.cudnn.enabled = False
    torch.set_default_device("cuda")
    build = {it.__name__: it for it in [mlp, gpt, funnel, convolutions, recommender]}[sys.argv[1]]
    try:
        model, inputs = build(int(sys.argv[2]))
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(6):
            model(inputs).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    except torch.OutOfMemoryError:
        os._exit(3)
    # On a busy machine, PyTorch can abort while the interpreter shuts down.
    os._exit(0)
