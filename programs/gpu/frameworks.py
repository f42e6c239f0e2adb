"""Small programs on real frameworks. Each prints its result and its own memory figures as JSON."""

import importlib
import json
import select
import sys
import time
from typing import Any

MIB = 1 << 20


def train(with_nccl: bool = False) -> dict[str, Any]:
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(512, 8, dropout=0.0) for _ in range(4)]
    model = torch.nn.Sequential(*layers).cuda()
    if with_nccl:
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        torch.distributed.all_reduce(torch.ones(MIB, device="cuda"))
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(128, 32, 512).pin_memory()
    start = 0.0
    for step in range(60):
        if step == 10:
            torch.cuda.synchronize()
            start = time.perf_counter()
        with torch.cuda.nvtx.range("forward"):
            loss = model(batch.cuda(non_blocking=True))[..., 0].square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 0:
            first_loss = loss.item()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    free, total = torch.cuda.mem_get_info()
    return {
        "result": first_loss,
        "seconds": seconds,
        "library": ["libc10_cuda", torch.cuda.max_memory_reserved()],
        "requested_bytes": torch.cuda.memory_stats()["requested_bytes.all.peak"],
        "device_used_bytes": total - free,
    }


def server() -> dict[str, Any]:
    """Keeps 1 MiB for each request, until its input ends."""
    torch = importlib.import_module("torch")
    model = torch.nn.Linear(512, 512).cuda().requires_grad_(False)
    answers = [model(torch.ones(512, 512, device="cuda"))]
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        answers.append(model(torch.ones(512, 512, device="cuda")))
    return {"result": len(answers)}


def cupy() -> dict[str, Any]:
    cp = importlib.import_module("cupy")
    matrix = cp.arange(4096 * 4096, dtype=cp.float32).reshape(4096, 4096) % 7
    result = float((matrix @ matrix).max())
    return {"result": result, "library": ["runtime", cp.get_default_memory_pool().total_bytes()]}


def jax() -> dict[str, Any]:
    module = importlib.import_module("jax")
    matrix = module.numpy.ones((4096, 4096))
    result = float(module.jit(lambda a: (a @ a).max())(matrix))
    reserved = module.devices()[0].memory_stats()["peak_pool_bytes"]
    return {"result": result, "library": ["xla_cuda", reserved]}


PROGRAMS = {
    "torch": train,
    "nccl": lambda: train(with_nccl=True),
    "server": server,
    "cupy": cupy,
    "jax": jax,
}

if __name__ == "__main__":
    print(json.dumps(PROGRAMS[sys.argv[1]]()))
