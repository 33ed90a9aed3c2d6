#!/usr/bin/env python3
"""Trains three models on one GPU with codistill and with PyTorch, and prints the milliseconds of a step.

Both get the same precision, Adam, and random data. codistill's figure is that of a whole run, from the first step on.
PyTorch's leaves out five steps and the compilation (torch_gpu_steps.py). codistill's profile of each model follows.
"""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import workloads
from workloads import BENCH, execute, print_header, print_row, spread

GPT2 = "--model gpt2 --layers 12 --width 768 --heads 12 --context 1024 --vocabulary 50257 --optimizer adam"
# The data, the options, the batch size, and the steps of codistill and of PyTorch.
MODELS = {
    "gpt2": ("tokens", f"{GPT2} --precision bf16", 16, 200, 40),
    "resnet50": ("images", "--model resnet50 --precision bf16", 128, 300, 50),
    "default": ("rows", "", 128, 20_000, 2000),
}


def write_data(scratch):
    draws = np.random.default_rng(0)
    with h5py.File(scratch / "tokens.h5", "w") as file:
        file["tokens"] = draws.integers(0, 50257, 2**22 + 1, "u2")
    with h5py.File(scratch / "images.h5", "w") as file:
        file["x"] = draws.integers(0, 256, (3840, 3, 224, 224), "u1")
        file["y"] = np.arange(3840) % 1000
    with h5py.File(scratch / "rows.h5", "w") as file:
        file["x"] = draws.integers(0, 256, (60_000, 784), "u1")
        file["y"] = draws.integers(0, 10, 60_000, "u1")


def arguments_of(name, scratch):
    data, model, batch, *_ = MODELS[name]
    return ["--data", scratch / f"{data}.h5", *model.split(), "--batch-size", batch]


def compare(name, options, scratch):
    *_, batch, steps, peer_steps = MODELS[name]
    arguments = arguments_of(name, scratch)
    ours = [
        1000 * batch / workloads.rate(options.codistill, [*arguments, "--steps", steps], pinned=False)
        for _ in range(options.repeats)
    ]
    script = [options.python, BENCH / "torch_gpu_steps.py", *arguments, "--steps", peer_steps]
    peers = [json.loads(execute([*script, "--repeats", options.repeats, *way]).stdout) for way in ([], ["--compile"])]
    times = [ours, *(peer["milliseconds"] for peer in peers)]
    ratios = [f"{np.median(theirs) / np.median(ours):.2f}" for theirs in times[1:]]
    print_row(name, *(spread(values, "#.3g") for values in times), *ratios, peers[0]["version"])


def print_profile(name, options, scratch):
    steps = MODELS[name][3] // 5
    arguments = [*arguments_of(name, scratch), "--steps", steps, "--profile"]
    summary, _ = workloads.train(options.codistill, arguments, pinned=False)
    print_header(f"Part of {name}", "ms a step", "Calls a step", "Form")
    for entry in summary["profile"]:
        milliseconds, calls = 1000 * entry["seconds"] / steps, entry["calls"] / steps
        print_row(entry["name"], f"{milliseconds:.3f}", f"{calls:g}", ", ".join(entry["forms"]))


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        print_header("Model", "codistill", "Eager", "Compiled", "Times eager", "Times compiled", "PyTorch")
        for name in options.models:
            compare(name, options, Path(folder))
        for name in options.models:
            print_profile(name, options, Path(folder))


if __name__ == "__main__":
    main()
