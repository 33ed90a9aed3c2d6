#!/usr/bin/env python3
"""Compares the gradients of --precision bf16, and those of PyTorch's autocast, with PyTorch's in float32.

A gradient is what one step of SGD at a rate of 1 takes from the weights. An error is the norm of the difference over
the norm of the float32 gradient. It exits 1 if codistill's error is over twice PyTorch's.
"""

import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import workloads
from workloads import BENCH, WORKLOADS, execute, print_header, print_row

MODELS = ["wide", "cnn", "resnet18", "resnet50", "gpt2", "gpt2-10m"]
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def read_weights(path: Path) -> dict[str, np.ndarray]:
    with h5py.File(path) as file:
        return {name: x[()].astype("f8") for name, x in file["teams/0/model"].items() if not name.endswith(STATISTICS)}


def weights_after_a_step(python: str, codistill: Path, arguments: list[object], scratch: Path) -> list[dict]:
    """At the start; then of PyTorch in float32, PyTorch in bf16, and codistill in bf16."""
    start, saved = scratch / "start.h5", scratch / "saved.h5"
    one_step = [*arguments, "--steps", 1, "--no-shuffle", "--optimizer", "sgd"]
    pytorch = [python, BENCH / "torch_train.py", *one_step]
    execute([*pytorch, "--lr", 0, "--save", start])
    found, from_start = [read_weights(start)], ["--lr", 1, "--init-from", start]
    for precision in ["fp32", "bf16"]:
        execute([*pytorch, *from_start, "--precision", precision, "--save", saved])
        found.append(read_weights(saved))
    with tempfile.TemporaryDirectory() as out:
        execute([codistill, "train", *one_step, *from_start, "--precision", "bf16", "--out", out])
        return [*found, read_weights(next(Path(out).glob("checkpoints/checkpoint-*.h5")))]


def main() -> None:
    options = workloads.make_parser(__doc__).parse_args()
    print_header("Model, batch", "codistill's error", "Autocast's", "Ratio", "Largest ratio of any tensor")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        workloads.write_fashion_mnist(options.data, scratch)
        workloads.write_other_data(scratch)
        for name in MODELS:
            arguments = WORKLOADS[name].arguments(scratch)[:-2]  # Without its --steps.
            start, exact, theirs, ours = weights_after_a_step(options.python, options.codistill, arguments, scratch)
            norm, our_error, their_error = (
                np.array([np.linalg.norm(weights[tensor] - exact[tensor]) for tensor in ours])
                for weights in (start, ours, theirs)
            )
            errors = [np.linalg.norm(error) / np.linalg.norm(norm) for error in (our_error, their_error)]
            ratios.append(errors[0] / errors[1])
            cells = [f"{error:.2%}" for error in errors]
            print_row(WORKLOADS[name], *cells, f"{ratios[-1]:.2f}", f"{max(our_error / their_error):.2f}")
    sys.exit(int(max(ratios) > 2))


if __name__ == "__main__":
    main()
