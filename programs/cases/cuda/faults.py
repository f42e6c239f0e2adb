"""Common ways to run out of memory on a GPU, or to leak there: faults.py NAME"""

import os
import signal
import subprocess
import sys
from typing import Any

import torch
from torch import nn

MIB = 1 << 20
NEIGHBOUR = """import sys, torch
taken = torch.empty(torch.cuda.mem_get_info()[0] - (3 << 30), dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()"""


def classifier() -> tuple[nn.Module, torch.optim.Optimizer]:
    model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 8192)).cuda()
    return model, torch.optim.AdamW(model.parameters())


def update(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def big_batch() -> None:
    import torchvision

    model = torchvision.models.resnet50().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    images = torch.randn(int(sys.argv[2]), 3, 224, 224, device="cuda")
    update(model(images).square().mean(), optimizer)  # cause: big_batch


def kept_logits() -> None:
    model, optimizer = classifier()
    history = []
    for _ in range(int(sys.argv[2])):
        logits = model(torch.randn(1024, 512, device="cuda"))  # cause: kept_logits
        update(logits.square().mean(), optimizer)
        history.append(logits.detach())
        torch.cuda.synchronize()
    if sys.argv[3:]:
        os.kill(os.getpid(), signal.SIGKILL)


def evaluation_with_graph() -> None:
    model, optimizer = classifier()
    for _ in range(8):
        update(model(torch.randn(256, 512, device="cuda")).square().mean(), optimizer)
    total: Any = 0
    for _ in range(60):
        total += model(torch.randn(256, 512, device="cuda")).square().mean()  # cause: evaluation
    print(float(total))


def holes() -> None:
    kept = []
    for _ in range(8):
        torch.empty(400 * MIB, dtype=torch.uint8, device="cuda")
        kept.append(torch.empty(2 * MIB, dtype=torch.uint8, device="cuda"))  # cause: holes
        kept.append(torch.empty(398 * MIB, dtype=torch.uint8, device="cuda"))
    del kept[1::2]
    torch.empty(1024 * MIB, dtype=torch.uint8, device="cuda")  # cause: holes


def train_large() -> None:
    model, optimizer = classifier()
    update(model(torch.randn(32768, 512, device="cuda")).square().mean(), optimizer)


def beside_cupy() -> None:
    import cupy

    cupy.zeros(5000 * MIB, dtype="uint8")
    train_large()


def beside_a_process() -> None:
    command, pipe = [sys.executable, "-c", NEIGHBOUR], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as neighbour:
        assert neighbour.stdout
        neighbour.stdout.readline()
        train_large()


def pinned_copies() -> None:
    model, optimizer = classifier()
    history = []
    for _ in range(60):
        logits = model(torch.randn(256, 512, device="cuda"))
        update(logits.square().mean(), optimizer)
        history.append(logits.detach().to("cpu", non_blocking=True))  # cause: pinned_copies


def cupy_results() -> None:
    import cupy

    results = []
    for _ in range(60):
        samples = cupy.random.rand(1024, 1024)
        results.append(cupy.fft.fft2(samples))  # cause: cupy_results


if __name__ == "__main__":
    globals()[sys.argv[1]]()
