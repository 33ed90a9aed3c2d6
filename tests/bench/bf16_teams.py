#!/usr/bin/env python3
"""Trains two teams that distil each other's weights, in float32 and in bf16, and prints where each run ends.

It exits 1 if bf16 ends over 0.5 points of accuracy, or 0.02 nats, from float32.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import workloads
from workloads import print_header, print_row, train

TEAMS = "--distill weights --distill-burn-in 100 --schedule cosine"
CNN = "--model cnn --epochs 2"
GPT2 = (
    "--model gpt2 --layers 2 --batch-size 8 --steps 1200 --optimizer adamw --lr 0.002 --warmup-steps 50 --clip-norm 1"
)


def write_bible(scratch: Path) -> list[object]:
    """Every fiftieth line is held out."""
    lines = workloads.bible().splitlines(keepends=True)
    (scratch / "train.txt").write_bytes(b"".join(line for i, line in enumerate(lines) if i % 50))
    (scratch / "test.txt").write_bytes(b"".join(lines[::50]))
    return ["--data", scratch / "train.txt", "--test-data", scratch / "test.txt"]


def main() -> None:
    parser = workloads.make_parser(__doc__)
    parser.set_defaults(repeats=2)
    options = parser.parse_args()
    print_header("Job", "Seed", "Mean of the teams", "float32", "bf16", "Speed of bf16")
    is_close = True
    with tempfile.TemporaryDirectory() as scratch:
        for name, job, figure, tolerance in [
            ("`cnn` on Fashion-MNIST", ["--data", options.data, *CNN.split()], "test_accuracy", 0.005),
            ("`gpt2` on the Bible", [*write_bible(Path(scratch)), *GPT2.split()], "test_loss", 0.02),
        ]:
            for seed in range(42, 42 + options.repeats):
                arguments = [*job, *TEAMS.split(), "--seed", seed, "--precision"]
                runs = [train(options.codistill, [*arguments, precision], 2)[0] for precision in ["fp32", "bf16"]]
                fp32, bf16 = (statistics.mean(team[figure] for team in run["teams"]) for run in runs)
                speed = runs[1]["samples_per_second"] / runs[0]["samples_per_second"]
                print_row(name, seed, f"`{figure}`", f"{fp32:.4f}", f"{bf16:.4f}", f"{speed:.2f}")
                is_close &= abs(bf16 - fp32) <= tolerance
    sys.exit(int(not is_close))


if __name__ == "__main__":
    main()
