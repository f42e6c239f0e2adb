"""Trains or runs a published model for three steps, at a size given on the command line."""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

import torch

STEPS = 3
Batch = dict[str, torch.Tensor]


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(5, 1000, (batch, length))


def train(model: Any, batch: Callable[[], Batch]) -> None:
    optimizer = torch.optim.AdamW([it for it in model.train().parameters() if it.requires_grad])
    for _ in range(STEPS):
        model(**batch()).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def trainer(batch: int, length: int) -> None:
    from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

    rows = [{"input_ids": row, "labels": row} for row in tokens(STEPS * batch, length)]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, per_device_train_batch_size=batch, num_train_epochs=1, save_strategy="no"
        )
        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        Trainer(model, arguments, train_dataset=rows).train()


def resnet(batch: int, length: int) -> None:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(STEPS):
        scores = model(torch.randn(batch, 3, length, length))
        torch.nn.functional.cross_entropy(scores, torch.randint(1000, (batch,))).backward()
        optimizer.step()
        optimizer.zero_grad()


def t5(batch: int, length: int) -> None:
    from transformers import AutoModelForSeq2SeqLM

    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    train(model, lambda: {"input_ids": tokens(batch, length), "labels": tokens(batch, length)})


def whisper(batch: int, length: int) -> None:
    from transformers import AutoModelForSpeechSeq2Seq

    model = AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    train(
        model,
        lambda: {"input_features": torch.randn(batch, 80, 3000), "labels": tokens(batch, length)},
    )


def lora(batch: int, length: int) -> None:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    train(model, lambda: dict.fromkeys(["input_ids", "labels"], tokens(batch, length)))


def bert(batch: int, length: int) -> None:
    from transformers import AutoModelForSequenceClassification

    name = "distilbert/distilbert-base-uncased"
    model = AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager")
    labels = torch.randint(2, (batch,))
    train(model, lambda: {"input_ids": tokens(batch, length), "labels": labels})


def dino(batch: int, length: int) -> None:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("facebook/dinov2-small")
    labels = torch.randint(2, (batch,))
    train(model, lambda: {"pixel_values": torch.randn(batch, 3, length, length), "labels": labels})


def generate(batch: int, length: int) -> None:
    from transformers import AutoModelForCausalLM

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = tokens(batch, length)
    model.generate(
        prompts, attention_mask=torch.ones_like(prompts), min_new_tokens=4, max_new_tokens=4
    )


def ragged(batch: int, length: int) -> None:
    """Pads each batch to its own longest row, so that sizes depend on the data."""
    from transformers import AutoModelForCausalLM

    def padded() -> Batch:
        longest = int((torch.rand(batch) ** 4 * length).max()) + 2
        return dict.fromkeys(["input_ids", "labels"], tokens(batch, longest))

    train(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), padded)


if __name__ == "__main__":
    programs = [trainer, resnet, t5, whisper, lora, bert, dino, generate, ragged]
    by_name = {it.__name__: it for it in programs}
    parser = argparse.ArgumentParser()
    parser.add_argument("program", choices=by_name)
    parser.add_argument("batch", type=int)
    parser.add_argument("length", type=int)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    by_name[arguments.program](arguments.batch, arguments.length)
