#!/usr/bin/python3
"""Trains the default model on a file ten times the size of --data-memory, and on the same file from memory.

The targets: no rank's peak memory above the budget plus 150 MB, and at least 80% of the throughput from memory.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from workloads import BENCH, execute, in_turn, print_header, print_row, spread

WIDTH = 784
PEAK = "peak kB "
# Starts a rank and reports its peak. A Python without imports is smaller than any rank, so it hides nothing.
REPORTER = f"""import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
os.write(2, f"{PEAK}{{usage.ru_maxrss}}\\n".encode())
sys.exit(status != 0)"""


def write_rows(path, size, kind):
    random = np.random.default_rng(0)
    piece = random.integers(256, size=(1000, WIDTH)).astype(kind)
    if kind != "uint8":
        piece /= 255
    pieces = -(-size // piece.nbytes)
    with h5py.File(path, "w") as file:
        file["y"] = random.integers(10, size=1000 * pieces)
        x = file.create_dataset("x", (1000 * pieces, WIDTH), kind)
        for number in range(pieces):
            x[1000 * number : 1000 * (number + 1)] = piece


def measure(options, data, ranks, budget):
    """Samples a second, and the largest peak of resident memory among the ranks, in MB."""
    with tempfile.TemporaryDirectory() as out:
        command = ["mpirun", "-n", ranks, sys.executable, "-Sc", REPORTER, options.codistill, "train", "--data", data]
        command += ["--out", out, "--epochs", 1, "--normalize", "auto", "--data-memory", f"{budget}MB", "--json"]
        result = execute(command, ranks)
    assert ("streamed within" in result.stderr) == (budget == options.megabytes), result.stderr
    peaks = [int(text.split()[0]) for text in result.stderr.split(PEAK)[1:]]
    return json.loads(result.stdout)["samples_per_second"], max(peaks) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codistill", type=Path, default=BENCH.parents[1] / "build/bin/codistill")
    parser.add_argument("--megabytes", type=int, default=100, help="the budget")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--types", nargs="+", default=["float32", "uint8"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    print_header("Type", "Ranks", "From memory, samples/s", "Streamed", "Ratio", "Peak MB of a rank", "Allowed")
    for kind in options.types:
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "rows.h5")
            write_rows(data, 10 * options.megabytes * 10**6, kind)
            for ranks in options.ranks:
                results = in_turn(
                    options.repeats,
                    held=lambda data=data, ranks=ranks: measure(options, data, ranks, 20 * options.megabytes),
                    streamed=lambda data=data, ranks=ranks: measure(options, data, ranks, options.megabytes),
                )
                held, (streamed, peaks) = results["held"][:, 0], results["streamed"].T
                rates = spread(held), spread(streamed), spread(streamed / held, ".0%")
                print_row(kind, ranks, *rates, f"{max(peaks):.0f}", options.megabytes + 150)


if __name__ == "__main__":
    main()
