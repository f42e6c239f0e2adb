"""Common uses of a GPU that waste no memory: healthy.py NAME"""

import sys
import tempfile
from typing import Any

import torch
from torch import nn


def train(model: Any, batches: Any) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in batches:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch.cuda(non_blocking=True)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def encoder() -> nn.Module:
    return nn.Sequential(*[nn.TransformerEncoderLayer(256, 4) for _ in range(2)]).cuda()


def gpt2() -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(n_layer=4)).cuda()


def images() -> None:
    import torchvision

    torch.backends.cudnn.benchmark = True
    pictures: Any = torch.randn(1280, 3, 96, 96)
    loader = torch.utils.data.DataLoader(pictures, batch_size=32, num_workers=2, pin_memory=True)
    train(torchvision.models.resnet18().cuda(), loader)


def ragged() -> None:
    lengths = torch.randint(32, 512, (80,), generator=torch.Generator().manual_seed(0))
    train(encoder(), (torch.randn(length, 16, 256) for length in lengths.tolist()))


def graphs() -> None:
    model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).cuda()
    train(torch.compile(model, mode="reduce-overhead"), [torch.randn(4096, 256)] * 40)


def distributed() -> None:
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    train(nn.parallel.DistributedDataParallel(encoder()), [torch.randn(128, 16, 256)] * 40)
    torch.distributed.destroy_process_group()


def trainer() -> None:
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(1000, (240, 128))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, num_train_epochs=1, bf16=True, save_strategy="no")
        Trainer(gpt2(), arguments, train_dataset=rows).train()


def generation() -> None:
    model = gpt2().eval()
    for _ in range(8):
        prompts = torch.randint(1000, (8, 64), device="cuda")
        model.generate(prompts, min_new_tokens=48, max_new_tokens=48, pad_token_id=0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
