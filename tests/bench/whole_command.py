#!/usr/bin/python3
"""Wall time and peak memory of whole commands on one core: launch, load, train, evaluate, save. Needs GNU time."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import workloads
from workloads import BENCH, WORKLOADS, execute, in_turn, print_header, print_row, spread


def cost(command, saving_option):
    """Seconds, and the megabytes of its largest process."""
    with tempfile.TemporaryDirectory() as folder:
        result = execute(["/usr/bin/time", "-f", "%e %M", *command, saving_option, f"{folder}/saved"], 1)
    seconds, kilobytes = map(float, result.stderr.split()[-2:])
    return seconds, kilobytes * 1024 / 1e6


def ours(options, arguments):
    return partial(cost, [options.codistill, "train", *arguments], "--out")


def compare_with_pytorch(options, scratch):
    epoch = ["--data", scratch / "train.h5", "--test-data", scratch / "test.h5", "--epochs", 1]
    commands = {"784-256-10, one epoch": epoch}
    for name in ["wide", "cnn", "resnet18", "gpt2"]:
        commands[f"{WORKLOADS[name]}, 5 steps"] = replace(WORKLOADS[name], steps=5).arguments(scratch)
    print_header("Command", "Seconds", "PyTorch's", "Peak memory, MB", "PyTorch's", "Ratio")
    for name, arguments in commands.items():
        script = partial(cost, [options.python, BENCH / "torch_train.py", *arguments], "--save")
        own, theirs = in_turn(options.repeats, own=ours(options, arguments), theirs=script).values()
        memory = [np.median(costs[:, 1]) for costs in (own, theirs)]
        seconds = [spread(costs[:, 0], ".2f") for costs in (own, theirs)]
        print_row(name, *seconds, *(f"{megabytes:,.0f}" for megabytes in memory), f"{memory[0] / memory[1]:.2f}")


def measure_growth(options, scratch):
    with h5py.File(scratch / "train.h5") as once, h5py.File(scratch / "tenfold.h5", "w") as tenfold:
        for name, values in once.items():
            tenfold[name] = np.concatenate([values[:]] * 10)
    mlp = ["--data", scratch / "train.h5", "--epochs", 1]
    gpt2 = [*WORKLOADS["gpt2"].arguments(scratch), "--steps", 5]
    print_header("Ten times the", "Times the seconds", "Times the peak memory")
    for name, small, large in [
        ("samples of an epoch of 784-256-10", mlp, ["--data", scratch / "tenfold.h5", "--epochs", 1]),
        ("parameters of that MLP", mlp, [*mlp, "--hidden", 2560]),
        ("layers of `gpt2`", gpt2, [*gpt2, "--layers", 40]),
        ("context of `gpt2`", gpt2, [*gpt2, "--context", 1280]),
    ]:
        before, after = in_turn(options.repeats, before=ours(options, small), after=ours(options, large)).values()
        print_row(name, spread(after[:, 0] / before[:, 0], ".1f"), f"{np.median(after[:, 1] / before[:, 1]):.1f}")


def main():
    parser = workloads.make_parser(__doc__)
    parser.set_defaults(repeats=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        workloads.write_fashion_mnist(options.data, scratch)
        workloads.write_other_data(scratch)
        compare_with_pytorch(options, scratch)
        measure_growth(options, scratch)


if __name__ == "__main__":
    main()
