#!/usr/bin/env python3
"""Trains all-MiniLM-L6-v2 with a new classifier's head from its ONNX export, and compares with PyTorch.

The task is to tell verses of the two Testaments apart. It needs Debian's bible-kjv. Exits 1 if results differ.
"""

import json
import tempfile
from pathlib import Path

import h5py
import torch
import workloads
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from workloads import execute

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH, BATCH, STEPS, RATE, HEAD_RATE = 32, 8, 8, 5e-5, 1e-3


def make_model():
    torch.manual_seed(0)
    return AutoModelForSequenceClassification.from_pretrained(
        MODEL, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )


def make_data():
    """The padded tokens and their mask, and the labels."""
    verses = [line.split(maxsplit=1)[1] for line in workloads.bible().decode().splitlines() if line.startswith("  ")]
    labels = torch.arange(BATCH * STEPS) % 2
    texts = [verses[-1 - 50 * row if label else 50 * row] for row, label in enumerate(labels)]
    shaped = {"padding": "max_length", "truncation": True, "max_length": LENGTH, "return_tensors": "pt"}
    return dict(AutoTokenizer.from_pretrained(MODEL)(texts, return_token_type_ids=False, **shaped)), labels


def train_in_pytorch(model, inputs, labels):
    groups = [{"params": model.bert.parameters()}, {"params": model.classifier.parameters(), "lr": HEAD_RATE}]
    optimizer, losses = torch.optim.AdamW(groups, RATE, weight_decay=0.01), []
    for rows in torch.arange(len(labels)).split(BATCH):
        loss = model(**{name: x[rows] for name, x in inputs.items()}, labels=labels[rows]).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def main():
    options = workloads.make_parser(__doc__).parse_args()
    model, (inputs, labels) = make_model().train(), make_data()
    assert not inputs["attention_mask"].all()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        example = inputs["input_ids"][:2], inputs["attention_mask"][:2]
        torch.onnx.export(model, example, scratch / "model.onnx", optimize=False, verbose=False)
        with h5py.File(scratch / "data.h5", "w") as file:
            file.update({name: x.numpy() for name, x in (inputs | {"labels": labels}).items()})
        expected = train_in_pytorch(model, inputs, labels)
        arguments = (
            f"--model {scratch}/model.onnx --data {scratch}/data.h5 --no-shuffle --batch-size {BATCH} --epochs 1"
        )
        arguments += f" --optimizer adamw --lr {RATE} --head-lr {HEAD_RATE} --weight-decay 0.01 --log-every 1"
        for ranks in [1, 2]:
            run, export = scratch / f"run-{ranks}", scratch / "trained.safetensors"
            execute(["mpirun", "-n", ranks, options.codistill, "train", *arguments.split(), "--out", run])
            execute([options.codistill, "export", "--checkpoint", run, "--output", export])
            losses = [json.loads(line)["train_loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
            loaded = make_model()
            loaded.load_state_dict(load_file(export))
            with torch.no_grad():
                of_logits = (loaded(**inputs).logits - model(**inputs).logits).abs().max()
            of_losses = (torch.tensor(losses) - expected).abs().max()
            print(f"mpirun -n {ranks}: losses differ by {of_losses:.0e}, the export's logits by {of_logits:.0e}.")
            assert max(of_losses, of_logits) < 1e-4


if __name__ == "__main__":
    main()
