#!/usr/bin/python3
"""What a second rank gains, and what distilling and --reproducible cost."""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import workloads
from workloads import WORKLOADS, execute, in_turn, print_header, print_row, rate, spread

# The ranks and options of each way to train.
WAYS = {
    "one": (1, []),
    "two": (2, []),
    "one_reproducible": (1, ["--reproducible"]),
    "two_reproducible": (2, ["--reproducible"]),
    "independent": (2, ["--teams", "2"]),
    "logit": (2, ["--distill", "logit"]),
    "weights": (2, ["--distill", "weights"]),
}
# Each column is the samples a second of one way over those of another, times a factor.
COLUMNS = {
    "Two ranks, of twice one": ("two", "one", 0.5),
    "The same with twice the batch": ("two_batches", "one", 0.5),
    "`logit` teams, of independent ones": ("logit", "independent", 1),
    "`weights` teams, of independent ones": ("weights", "independent", 1),
    "`--reproducible`, one rank": ("one_reproducible", "one", 1),
    "`--reproducible`, two ranks": ("two_reproducible", "two", 1),
}


def forward_rate(executable, workload, scratch):
    """The samples a second of a forward pass: `eval` on all of the workload's rows, less on one batch."""
    arguments = workload.arguments(scratch)
    with tempfile.TemporaryDirectory() as folder, h5py.File(arguments[1]) as source:
        execute([executable, "train", *arguments, "--steps", 1, "--out", folder])

        def seconds(samples):
            count = samples * (128 if "tokens" in source else 1)
            with h5py.File(f"{folder}/rows.h5", "w") as file:
                for name, values in source.items():
                    file[name] = np.resize(values[:count], (count, *values.shape[1:]))
            start = time.perf_counter()
            execute([executable, "eval", "--checkpoint", folder, "--data", f"{folder}/rows.h5"], 1)
            return time.perf_counter() - start

        samples = workload.batch * workload.steps
        return samples / (seconds(samples + workload.batch) - seconds(workload.batch))


def main():
    parser = workloads.make_parser(__doc__)
    usual = ["linear", "default", "wide", "cnn", "resnet18", "gpt2"]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=usual)
    options = parser.parse_args()
    print_header("Model, batch", *COLUMNS, "A `weights` step, of a plain step and a forward pass")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        workloads.write_fashion_mnist(options.data, scratch)
        workloads.write_other_data(scratch)
        for name in options.workloads:
            common = WORKLOADS[name].arguments(scratch)
            # Batch norm rules out --reproducible.
            ways = {
                way: partial(rate, options.codistill, common + own, ranks)
                for way, (ranks, own) in WAYS.items()
                if "reproducible" not in way or not name.startswith(("cnn", "resnet"))
            }
            doubled = replace(WORKLOADS[name], batch=2 * WORKLOADS[name].batch)
            ways["two_batches"] = partial(rate, options.codistill, doubled.arguments(scratch), 2)
            rates = in_turn(
                options.repeats, **ways, forward=partial(forward_rate, options.codistill, WORKLOADS[name], scratch)
            )
            cells = [
                spread(factor * rates[way] / rates[base], ".0%") if way in rates else ""
                for way, base, factor in COLUMNS.values()
            ]
            # A team computes half of the samples.
            step_over_parts = (2 / rates["weights"]) / (2 / rates["independent"] + 1 / rates["forward"])
            print_row(WORKLOADS[name], *cells, spread(step_over_parts, ".0%"))


if __name__ == "__main__":
    main()
