"""Trains one of four models for three steps, as it is or with one change that saves memory.

Start it with `torchrun` for `sharding`.
"""

import argparse
import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

# A model, its repeated blocks, and its loss on a batch of a size.
Subject = tuple[nn.Module, list[nn.Module], Callable[[int], torch.Tensor]]
CHANGES = ["checkpointing", "bf16", "gradient-accumulation", "fused-optimizer", "sgd", "sharding"]


def gpt() -> Subject:
    from train_gpt import GPT, TOKENS, VOCAB

    model = GPT()

    def loss(batch: int) -> torch.Tensor:
        tokens = torch.randint(VOCAB, (batch, TOKENS))
        return nn.functional.cross_entropy(model(tokens).view(-1, VOCAB), tokens.view(-1))

    return model, list(model.blocks), loss


def distilgpt2() -> Subject:
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()

    def loss(batch: int) -> torch.Tensor:
        tokens = torch.randint(1000, (batch, 96))
        result: torch.Tensor = model(tokens, labels=tokens, use_cache=False).loss
        return result

    return model, list(model.transformer.h), loss


def resnet() -> Subject:
    import timm

    model: Any = timm.create_model("resnet18")

    def loss(batch: int) -> torch.Tensor:
        images = torch.randn(batch, 3, 160, 160, dtype=model.fc.weight.dtype)
        return nn.functional.cross_entropy(model(images), torch.randint(1000, (batch,)))

    return model, [*model.layer1, *model.layer2, *model.layer3, *model.layer4], loss


def flat() -> Subject:
    """Has no repeated blocks, so checkpointing saves little."""
    model = nn.Sequential(
        nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 512)
    )

    def loss(batch: int) -> torch.Tensor:
        result: torch.Tensor = model(torch.randn(batch, 256, dtype=next(model.parameters()).dtype))
        return result.square().mean()

    return model, [model], loss


def train(subject: Subject, batch: int, change: str | None) -> None:
    model, blocks, loss = subject
    if change == "checkpointing":
        for block in blocks:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    elif change == "bf16":
        model.to(torch.bfloat16)
    elif change == "sharding":
        from torch.distributed.fsdp import fully_shard

        torch.distributed.init_process_group("gloo")
        mesh = torch.distributed.init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
        for module in dict.fromkeys([*blocks, model]):
            fully_shard(module, mesh=mesh)
    optimizer: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    if change != "sgd":
        optimizer = torch.optim.AdamW(model.parameters(), fused=change == "fused-optimizer" or None)
    parts = 4 if change == "gradient-accumulation" else 1
    for _ in range(3):
        for _ in range(parts):
            loss(batch // parts).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    by_name = {it.__name__: it for it in [gpt, distilgpt2, resnet, flat]}
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=by_name)
    parser.add_argument("batch", type=int)
    parser.add_argument("change", nargs="?", choices=CHANGES)
    arguments = parser.parse_args()
    train(by_name[arguments.model](), arguments.batch, arguments.change)
