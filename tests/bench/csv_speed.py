#!/usr/bin/python3
"""Times `codistill pack` on CSV files against pandas.read_csv, and again on ten times the rows.

The time of pack is the whole command: starting, parsing, and writing and syncing the HDF5 file. That of pandas is
the call alone. The targets: a ratio of at least 1, and about ten times as long for ten times the rows.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas
from workloads import BENCH, execute, in_turn, print_header, print_row, spread

RANDOM = np.random.default_rng(0)
TABLES = {
    "784 pixels": (RANDOM.integers(256, size=(200, 784)) * (RANDOM.random((200, 784)) < 0.5), {}),
    "20 floats of 6 digits": (RANDOM.normal(size=(2500, 20)), {"float_format": "%.6g"}),
    "20 floats of 17 digits": (RANDOM.normal(size=(1250, 20)), {}),
    "20 with decimal commas": (RANDOM.normal(size=(2500, 20)), {"float_format": "%.4f", "sep": ";", "decimal": ","}),
    "4 floats": (RANDOM.random((20000, 4)) * 10, {"float_format": "%.2f"}),
}


def write_csv(path, values, style, copies):
    frame = pandas.DataFrame(values).add_prefix("f").assign(label=RANDOM.choice(["cat", "dog", "owl"], len(values)))
    header, rows = frame.to_csv(index=False, **style).split("\n", 1)
    path.write_text(header + "\n" + rows * copies)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(options, path, style):
    dialect = {key: value for key, value in style.items() if key != "float_format"}
    command = [options.codistill, "pack", path, "--output", path.with_suffix(".h5")]
    return in_turn(
        options.repeats,
        pack=lambda: seconds(lambda: execute(command)),
        pandas=lambda: seconds(lambda: pandas.read_csv(path, **dialect)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codistill", type=Path, default=BENCH.parents[1] / "build/bin/codistill")
    parser.add_argument("--copies", type=int, default=30, help="of half a megabyte of rows, in the smaller file")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    print_header("Columns", "MB", "pack, s", "pandas, s", "Ratio", "Growth of pack's time")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "rows.csv")
        for name, (values, style) in TABLES.items():
            tenth = None
            for copies in (options.copies, 10 * options.copies):
                write_csv(path, values, style, copies)
                times = compare(options, path, style)
                growth = f"{np.median(times['pack']) / tenth:.1f}" if tenth else ""
                tenth = np.median(times["pack"])
                results = (
                    spread(times["pack"], ".2f"),
                    spread(times["pandas"], ".2f"),
                    spread(times["pandas"] / times["pack"], ".2f"),
                )
                print_row(name, f"{path.stat().st_size / 1e6:.0f}", *results, growth)


if __name__ == "__main__":
    main()
