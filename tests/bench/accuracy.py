#!/usr/bin/env python3
"""Prints what each model reaches on its test set. It needs the Python package mnist1d."""

import tempfile
from pathlib import Path

import h5py
import mnist1d.data
import workloads
from workloads import print_header, print_row, train

MNIST_1D = (
    "--optimizer adamw --lr 0.01 --weight-decay 0.1 --schedule cosine --batch-size 100 --epochs 40 --normalize none"
)


def write_mnist_1d(path):
    made = mnist1d.data.make_dataset(mnist1d.data.get_dataset_args())
    with h5py.File(path, "w") as file:
        for name, key in {"x_train": "x", "y_train": "y", "x_test": "x_test", "y_test": "y_test"}.items():
            file[name] = made[key]
    return path


def main():
    parser = workloads.make_parser(__doc__)
    parser.set_defaults(repeats=2)
    options = parser.parse_args()
    print_header("Data", "Options", "On the test set, for each seed")
    with tempfile.TemporaryDirectory() as scratch:
        signals = write_mnist_1d(Path(scratch, "mnist1d.h5"))
        for name, data, arguments in [
            ("MNIST-1D", signals, f"--model cnn --channels 32,32,32 --hidden none {MNIST_1D}"),
            ("MNIST-1D", signals, MNIST_1D),
            ("Fashion-MNIST", options.data, "--model cnn --schedule cosine"),
            ("Fashion-MNIST", options.data, "--schedule cosine"),
        ]:
            common = ["--data", data, *arguments.split()]
            runs = [train(options.codistill, [*common, "--seed", 42 + i])[0] for i in range(options.repeats)]
            print_row(name, f"`{arguments}`", ", ".join(f"{run['teams'][0]['test_accuracy']:.2%}" for run in runs))


if __name__ == "__main__":
    main()
