"""usage: tensors.py MODE. One training loop, and in each mode another holder of its tensors."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


class Meter:
    def __init__(self) -> None:
        self.history: list[Any] = []


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        ctx.save_for_backward(x.repeat(4, 1))  # cause: function
        return x * 2

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient * 2


@functools.cache
def embed(step: int) -> Any:
    return torch.randn(512, 1024)  # cause: lru


def summing(tensor: Any) -> Callable[..., Any]:
    return lambda: tensor.sum()


def masking(mask: Any) -> Callable[..., None]:
    def check(module: Any, inputs: Any, output: Any) -> None:
        assert mask.shape == output.shape

    return check


def keep_features(module: Any, inputs: Any, output: Any) -> None:
    feats[len(feats)] = output.detach()


mode = sys.argv[1]
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 256))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
meter, total = Meter(), 0
callbacks: list[Any] = []
feats: dict[int, Any] = {}
never: Any = torch.futures.Future()
if mode == "hook":
    model[1].register_forward_hook(keep_features)

for step in range(20 if mode == "killed" else 14):
    x = torch.randn(256, 256)
    y = model(x)  # cause: output
    loss = y.pow(2).mean()
    if mode == "list":
        meter.history.append(y.detach())
    elif mode in ("records", "killed"):
        meter.history.append({"step": step, "logits": y.detach()})
    elif mode == "lru":
        embed(step)
    elif mode == "closure":
        callbacks.append(summing(y.detach()))
    elif mode == "new_hooks":
        model[2].register_forward_hook(masking(y.detach()))
    elif mode == "view":
        meter.history.append(y.detach()[0, :4])
    elif mode == "numpy":
        meter.history.append(y.detach().numpy())
    elif mode == "graph":
        total = total + model(x).pow(2).mean()  # cause: graph
    elif mode == "losses":
        meter.history.append(model(x).pow(2).mean())  # cause: losses
    elif mode == "function":
        meter.history.append(Scale.apply(x.requires_grad_()).sum())
    elif mode == "packed":
        with torch.autograd.graph.saved_tensors_hooks(lambda it: (it.detach(),), lambda it: it[0]):
            meter.history.append(model(x).pow(2).mean())  # cause: packed
    elif mode == "native":
        # Only the future's list of callbacks, which is in C++, keeps each of these.
        done: Any = torch.futures.Future()
        done.set_result(y.detach())
        torch.futures.collect_all([done, never])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
if mode == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
