#!/usr/bin/python3
"""What a second rank gains, and what distilling and --reproducible cost."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import workloads
from workloads import WORKLOADS, in_turn, print_header, print_row, rate, spread, train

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
RANK_COLUMNS = {
    "Parallel efficiency on 2 ranks": ("two", "one", 0.5),
    "With twice the batch": ("two_batches", "one", 0.5),
    "Of two independent ranks": ("independent", "one", 0.5),
    "Speed with `--reproducible`, 1 rank": ("one_reproducible", "one", 1),
    "2 ranks": ("two_reproducible", "two", 1),
}
TEAM_COLUMNS = {
    "Speed with `--distill logit`": ("logit", "independent", 1),
    "With `--distill weights`": ("weights", "independent", 1),
    "Cost of a `weights` step": ("step_and_forward", "weights", 1),
}


def distil_from_weights(executable, arguments):
    """The samples a second of two teams, and those that the peer's forward passes alone would allow."""
    summary, _ = train(executable, [*arguments, "--distill", "weights", "--profile"], 2)
    seconds = next(entry["seconds"] for entry in summary["profile"] if entry["name"] == "peers")
    return summary["samples_per_second"], sum(team["samples"] for team in summary["teams"]) / seconds


def print_table(columns, results):
    print_header("Model, batch", *columns)
    for name, rates in results.items():
        cells = [
            spread(factor * rates[way] / rates[base], ".0%") if way in rates else ""
            for way, base, factor in columns.values()
        ]
        print_row(WORKLOADS[name], *cells)


def main():
    parser = workloads.make_parser(__doc__)
    usual = ["linear", "default", "wide", "cnn", "resnet18", "llama"]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=usual)
    options = parser.parse_args()
    results = {}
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
            rates["step_and_forward"] = 1 / (1 / rates["independent"] + 1 / forward_rate)
            results[name] = rates
    print_table(RANK_COLUMNS, results)
    print_table(TEAM_COLUMNS, results)


if __name__ == "__main__":
    main()
