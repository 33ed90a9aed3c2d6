#!/usr/bin/env python3
"""Rewrites tests/samples/reference/decoders.npz with transformers and PEFT, which take each document alone."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from peft import PeftModel, get_peft_model_state_dict
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS / "e2e"))
import decoder_cases as cases  # noqa: E402

TEMPERATURE = 2


def losses_of(model, teacher, sample):
    """The sums of the task's loss and of the distillation loss."""
    tokens, labels = torch.tensor(np.array(sample))
    counts = labels[1:] >= 0
    logits = model(tokens[None, :-1]).logits[0, counts]
    task = F.cross_entropy(logits, labels[1:][counts], reduction="sum")
    if teacher is None:
        return task, 0
    taught = teacher(tokens[None, :-1]).logits[0, counts].detach()
    shared = min(logits.shape[1], taught.shape[1])
    soft = (taught[:, :shared] / TEMPERATURE).softmax(1)
    return task, TEMPERATURE**2 * F.cross_entropy(logits[:, :shared] / TEMPERATURE, soft, reduction="sum")


def mean_losses(model, teacher, samples):
    targets = sum((np.array(labels[1:]) >= 0).sum() for _, labels in samples)
    return [sum(part) / targets for part in zip(*(losses_of(model, teacher, one) for one in samples), strict=True)]


def run_case(name, folder):
    case = cases.CASES[name]
    cases.write_case(folder, name)
    tokenizer = Tokenizer.from_file(str(folder / "model/tokenizer.json"))
    whole = [cases.labelled(document, tokenizer) for document in cases.make_documents()]
    whole = [cases.make_labelled_tokens()] if case.get("labels") else whole
    samples = [sample for tokens, labels in whole for sample in cases.samples_of(tokens, labels)]
    batches = [samples[first : first + cases.BATCH] for first in range(0, len(samples), cases.BATCH)]
    model = AutoModelForCausalLM.from_pretrained(folder / "model")
    teacher = AutoModelForCausalLM.from_pretrained(folder / "teacher") if "teacher" in case else None
    if case.get("lora"):
        model = PeftModel.from_pretrained(model, folder / "adapter", is_trainable=True)
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.003, weight_decay=0.1)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 0.3, momentum=0.5)
    losses = []
    for step in range(cases.STEPS):
        task, distillation = mean_losses(model, teacher, batches[step % len(batches)])
        optimizer.zero_grad()
        (task + distillation).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5 if case.get("lora") else np.inf)
        optimizer.step()
        losses.append(task.item())
    tensors = get_peft_model_state_dict(model) if case.get("lora") else dict(model.named_parameters())
    weights = {key.removeprefix("base_model.model."): values.detach().numpy() for key, values in tensors.items()}
    # Each token from all before it, without a cache.
    tokens = tokenizer.encode("the cat sat on a mat, " * 3).ids
    for _ in range(30):
        tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
    return {
        "losses": losses,
        "changes": cases.some_changes(name, weights),
        "eval": mean_losses(model, None, samples)[0].item(),
        "greedy": tokens[-30:],
    }


def main():
    results = {}
    for name in cases.CASES:
        with tempfile.TemporaryDirectory() as folder:
            results |= {f"{name}/{key}": values for key, values in run_case(name, Path(folder)).items()}
    np.savez_compressed(TESTS / "samples/reference/decoders.npz", **results)


if __name__ == "__main__":
    main()
