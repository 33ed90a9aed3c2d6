#!/usr/bin/python3
"""What a second rank gains, and what distilling and --reproducible cost."""

import tempfile
from functools import partial
from pathlib import Path

import workloads
from workloads import WORKLOADS, in_turn, print_header, print_row, rate, spread

# The ranks and options of each way to train.
WAYS = {
    "one": (1, []),
    "two": (2, []),
    "independent": (2, ["--teams", "2"]),
    "reproducible": (1, ["--reproducible"]),
    "weights": (2, ["--distill", "weights"]),
}
# Each column is the samples a second of one way over those of another.
COLUMNS = {
    "Two ranks": ("two", "independent"),
    "`--distill weights`": ("weights", "independent"),
    "`--reproducible`, of one rank": ("reproducible", "one"),
}


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["default", "cnn", "resnet18", "llama"])
    options = parser.parse_args()
    print_header("Model, batch", *COLUMNS)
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
                if way != "reproducible" or not name.startswith(("cnn", "resnet"))
            }
            rates = in_turn(options.repeats, **ways)
            cells = [spread(rates[way] / rates[base], ".0%") if way in rates else "" for way, base in COLUMNS.values()]
            print_row(WORKLOADS[name], *cells)


if __name__ == "__main__":
    main()
