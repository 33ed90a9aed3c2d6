#!/usr/bin/python3
"""What a second rank gains, and what distilling and --reproducible cost."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import workloads
from workloads import WORKLOADS, in_turn, print_header, print_row, rate, spread, time_part

# The ranks and options of each way to train.
WAYS = {
    "one": (1, []),
    "two": (2, []),
    "one_reproducible": (1, ["--reproducible"]),
    "two_reproducible": (2, ["--reproducible"]),
    "logit": (2, ["--distill", "logit"]),
    "independent": (2, ["--teams", "2"]),
}
# Each column is the samples a second of one way over those of another, times a factor.
COLUMNS = {
    "Two ranks, of twice one": ("two", "one", 0.5),
    "The same with twice the batch": ("two_batches", "one", 0.5),
    "Two independent teams, of twice one": ("independent", "one", 0.5),
    "`logit` teams, of independent ones": ("logit", "independent", 1),
    "`weights` teams, of independent ones": ("weights", "independent", 1),
    "`--reproducible`, one rank": ("one_reproducible", "one", 1),
    "`--reproducible`, two ranks": ("two_reproducible", "two", 1),
}


def distil_from_weights(executable, arguments):
    """The samples a second of two teams, and those that the peer's forward passes alone would allow."""
    summary, seconds = time_part("the peers' forward passes", executable, [*arguments, "--distill", "weights"], 2)
    return summary["samples_per_second"], sum(team["samples"] for team in summary["teams"]) / seconds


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
            rates = in_turn(options.repeats, **ways, weights=partial(distil_from_weights, options.codistill, common))
            rates["weights"], forward_rate = rates["weights"].T
            cells = [
                spread(factor * rates[way] / rates[base], ".0%") if way in rates else ""
                for way, base, factor in COLUMNS.values()
            ]
            step_over_parts = (1 / rates["weights"]) / (1 / rates["independent"] + 1 / forward_rate)
            print_row(WORKLOADS[name], *cells, spread(step_over_parts, ".0%"))


if __name__ == "__main__":
    main()
