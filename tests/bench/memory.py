#!/usr/bin/python3
"""Measures the copies of the weights that a CPU rank holds, and what --recompute saves and costs. Needs GNU time."""

import json
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import workloads
from workloads import execute, in_turn, print_header, print_row, spread

VALIDATION = "--validation-fraction 0.1"
DILOCO = f"--sync diloco --sync-every 1 {VALIDATION}"
LAYERS, WIDTH = 10, 2000
GPT2 = "--model gpt2 --layers 12 --width 256 --context 256 --steps 3 --optimizer adam"


def measure(
    executable: Path, arguments: list[object], ranks: int = 1, limit: float | None = None
) -> tuple[float, float]:
    """The largest rank's peak of resident bytes, and the samples a second. `limit` is each rank's address space."""
    with tempfile.TemporaryDirectory() as out:
        limited = ["prlimit", f"--as={limit:.0f}"] if limit else []
        timed = ["/usr/bin/time", "-a", "-o", f"{out}/peaks", "-f", "%M", *limited, executable]
        run = execute(["mpirun", "-n", ranks, *timed, "train", *arguments, "--out", f"{out}/run", "--json"])
        peak = max(map(int, Path(out, "peaks").read_text().split()))
    return 1024.0 * peak, json.loads(run.stdout)["samples_per_second"]


def count_copies(executable: Path, scratch: Path) -> None:
    copy = 4.0 * LAYERS * WIDTH * WIDTH
    print_header("Run, in bf16 with Adam", "Copies where memory is short", "Where it is plentiful")
    for name, ranks, options, needed in [
        ("Alone", 1, "", 4.5),
        ("With validation", 1, VALIDATION, 5.5),
        ("Two DiLoCo teams with validation", 2, DILOCO, 9.5),
    ]:
        run = ["--data", scratch / "rows.h5", *f"--precision bf16 --steps 2 --checkpoint-every 1 {options}".split()]
        large = [*run, "--batch-size", 8, "--hidden", ",".join([str(WIDTH)] * (LAYERS + 1))]
        idle = measure(executable, run, ranks)[0]
        peaks = [measure(executable, large, ranks, limit)[0] for limit in [needed * copy + 600e6, None]]
        print_row(name, *(f"{(peak - idle) / copy:.1f}" for peak in peaks))


def compare_recomputing(executable: Path, scratch: Path, repeats: int) -> None:
    print_header("Precision", "Activations of a sample, MB", "With `--recompute`", "Share", "Times the seconds")
    for precision in ["fp32", "bf16"]:
        run = ["--data", scratch / "bytes.h5", *GPT2.split(), "--precision", precision, "--batch-size"]
        ways = {"plain": [], "again": ["--recompute"]}
        large = in_turn(repeats, **{way: partial(measure, executable, [*run, 9, *ways[way]]) for way in ways})
        # The difference from a batch of one leaves out the weights and the idle process.
        plain, again = ((large[way][0, 0] - measure(executable, [*run, 1, *ways[way]])[0]) / 8e6 for way in ways)
        seconds = spread(large["plain"][:, 1] / large["again"][:, 1], ".2f")
        print_row(precision, f"{plain:.1f}", f"{again:.1f}", f"{again / plain:.0%}", seconds)


def main() -> None:
    options = workloads.make_parser(__doc__).parse_args()
    draws = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        with h5py.File(scratch / "rows.h5", "w") as rows, h5py.File(scratch / "bytes.h5", "w") as text:
            rows["x"], rows["y"] = draws.normal(size=(80, 4)).astype("f4"), np.arange(80) % 2
            text["tokens"] = draws.integers(0, 256, 2**16 + 1, "u1")
        count_copies(options.codistill, scratch)
        compare_recomputing(options.codistill, scratch, options.repeats)


if __name__ == "__main__":
    main()
