"""Fine-tunes a small GPT-2 with the Trainer, then evaluates it: finetune.py [--batch 4]

Because compute_metrics is given, the evaluation gathers the logits of every sample.
"""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=4)
batch = parser.parse_args().batch

torch.set_num_threads(1)
model = GPT2LMHeadModel(GPT2Config(vocab_size=8000, n_embd=64, n_layer=2, n_head=4))
samples = [{"input_ids": row, "labels": row} for row in torch.randint(8000, (128, 48))]
arguments = TrainingArguments(
    "trainer-output",
    max_steps=6,
    per_device_train_batch_size=batch,
    per_device_eval_batch_size=4,
    report_to=[],
    save_strategy="no",
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=samples, compute_metrics=lambda _: {})
trainer.train()
trainer.evaluate(samples)
