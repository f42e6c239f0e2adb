"""Trains a small model, keeps its outputs, and writes what PyTorch itself says of its tensors."""

import json
import platform
import sysconfig
from collections.abc import Iterable

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1024))
        self.register_buffer("table", torch.zeros(2, 3, 4, 5, 6, 7, dtype=torch.int16))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layers(inputs)


def size(tensors: Iterable[torch.Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
kept = []
for _ in range(12):
    optimizer.zero_grad()
    outputs = model(torch.ones(1024, 256))
    outputs.square().mean().backward()
    optimizer.step()
    kept.append(outputs.detach())
# Puts the peak where every role is whole.
torch.empty(1 << 24)

roles = {
    "parameter": size(model.parameters()),
    "buffer": size(model.buffers()),
    "gradient": size(weight.grad for weight in model.parameters()),
    "optimizer-state": size(state["momentum_buffer"] for state in optimizer.state.values()),
}
free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
python = platform.python_version() + "t" * free_threaded
abi = "C++11" if torch.compiled_with_cxx11_abi() else "old"
build = f"PyTorch {torch.__version__}, {abi} ABI, on CPython {python}"
facts = {"roles": roles, "leak": size(kept[:1]), "free_threaded": free_threaded, "build": build}
print(json.dumps(facts))
