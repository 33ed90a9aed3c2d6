#!/usr/bin/env python3
"""Compares `eval`, training, `export` and peak memory with transformers, for distilgpt2 on the King James Bible.

Run it with a Python that has transformers and h5py. It needs GNU time and Debian's bible-kjv.
Exits 1 if results differ.
"""

import json
import sys
import tempfile
from pathlib import Path

import h5py
import torch
import workloads
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import BENCH, execute

CONTEXT, BATCH, STEPS = 256, 4, 10
PROMPT = "In the beginning"


def measured(command, scratch):
    """What it prints, and its peak memory in MB."""
    output = execute(["time", "--format", "%M", "--output", scratch / "peak", *command], cores=1).stdout
    return json.loads(output), int((scratch / "peak").read_text()) * 1024 // 10**6


def generate(model, tokenizer):
    tokens = model.eval().generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=30, do_sample=False)
    return tokenizer.decode(tokens[0])


@torch.no_grad()
def compare_eval(options, model, folder, tokens, scratch):
    """Over two whole samples and a short one."""
    tokens = tokens[: 2 * CONTEXT + 50]
    with h5py.File(scratch / "short.h5", "w") as file:
        file["tokens"] = tokens
    samples = [torch.tensor([tokens[at : at + CONTEXT + 1]]) for at in range(0, len(tokens), CONTEXT)]
    expected = sum(model(x, labels=x).loss.item() * (x.shape[1] - 1) for x in samples) / (len(tokens) - 1)
    arguments = ["--checkpoint", folder, "--data", scratch / "short.h5", "--context", CONTEXT, "--json"]
    loss = json.loads(execute([options.codistill, "eval", *arguments]).stdout)["loss"]
    print(f"eval: the loss is {loss:.7f}, and transformers' {expected:.7f}.")
    assert abs(loss - expected) < 1e-4


def compare_training(options, folder, scratch):
    """Returns the state_dict that PyTorch ends with."""
    arguments = (
        f"--context {CONTEXT} --batch-size {BATCH} --steps {STEPS} --optimizer adamw --lr 1e-4 --weight-decay 0.01"
    )
    common = ["--model", folder, "--data", scratch / "text.h5", "--no-shuffle", "--dropout", 0, *arguments.split()]
    common += ["--schedule", "constant"]
    script = [sys.executable, BENCH / "torch_train.py", *common, "--save", scratch / "theirs.h5"]
    theirs, their_memory = measured(script, scratch)
    # A checkpoint during training takes a copy of the weights and moments, which the last one does too.
    command = [options.codistill, "train", *common, "--out", scratch / "run", "--log-every", 1, "--json"]
    ours, our_memory = measured(command, scratch)
    losses = [json.loads(line)["train_loss"] for line in (scratch / "run/metrics.jsonl").read_text().splitlines()]
    difference = max(abs(a - b) for a, b in zip(losses, theirs["losses"], strict=True))
    print(f"Training: {STEPS} losses from {losses[0]:.3f} to {losses[-1]:.3f} differ by at most {difference:.1e}.")
    print(f"Peak memory: {our_memory:,} MB, and PyTorch {their_memory:,} MB.")
    rates = [f"{CONTEXT * result['samples_per_second']:,.0f}" for result in (ours, theirs)]
    print(f"Tokens a second on one core: {rates[0]}, and PyTorch {rates[1]}.")
    assert difference < 1e-3
    with h5py.File(scratch / "theirs.h5") as file:
        return {name: torch.from_numpy(values[:]) for name, values in file["teams/0/model"].items()}


def main():
    options = workloads.make_parser(__doc__).parse_args()
    folder = snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(workloads.bible()[:100_000].decode(), verbose=False)["input_ids"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with h5py.File(scratch / "text.h5", "w") as file:
            file["tokens"] = tokens
        compare_eval(options, model, folder, tokens, scratch)
        model.load_state_dict(compare_training(options, folder, scratch))
        exported = f"{scratch}/exported/"
        execute([options.codistill, "export", "--checkpoint", scratch / "run", "--output", exported])
        text = generate(AutoModelForCausalLM.from_pretrained(exported), AutoTokenizer.from_pretrained(exported))
        print(f"The export generates {text!r}")
        assert text == generate(model, tokenizer), "PyTorch's own model generates another text"


if __name__ == "__main__":
    main()
