#!/usr/bin/python3
"""Trains on Fashion-MNIST with codistill and with PyTorch in turn, and prints samples a second.

Both get float32, Adam, the data in memory and the same core or GPU. Neither figure counts start-up or scoring.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

BENCH = Path(__file__).resolve().parent
# Hidden widths, batch size, steps.
WORKLOADS = {
    "linear": ("none", 128, 4690),
    "default": ("256", 128, 938),
    "wide": ("1024,1024", 512, 40),
    "huge": ("4096,4096", 4096, 100),
}


def write_fashion_mnist(folder: Path, path: Path) -> None:
    def read(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), "u1", offset=header_bytes)

    with h5py.File(path, "w") as file:
        file["x"] = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
        file["y"] = read("train-labels-idx1-ubyte.gz", 8)


def samples_per_second(command: list[str], core: int | None) -> float:
    pinned = command if core is None else ["taskset", "-c", str(core), *command]
    result = subprocess.run(pinned, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return float(json.loads(result.stdout)["samples_per_second"])


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="a Python that has torch and h5py")
    parser.add_argument("--codistill", default=BENCH.parents[1] / "build/bin/codistill")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["linear", "default", "wide"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="PyTorch's; codistill's is built in")
    options = parser.parse_args()
    core = max(os.sched_getaffinity(0)) if options.device == "cpu" else None

    print("| Model, batch | codistill | PyTorch | Ratio of each pair |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "train.h5")
        write_fashion_mnist(options.data, data)
        for name in options.workloads:
            hidden, batch, steps = WORKLOADS[name]
            common = ["--data", str(data), "--hidden", hidden, "--batch-size", str(batch), "--steps", str(steps)]
            ours, theirs = [], []
            for repeat in range(options.repeats):
                # The PyTorch script saves nothing while it trains, so neither does this run.
                run = ["--out", f"{scratch}/{name}-{repeat}", "--checkpoint-every", str(steps), "--json"]
                ours.append(samples_per_second([str(options.codistill), "train", *common, *run], core))
                peer = [options.python, str(BENCH / "torch_train.py"), "--device", options.device]
                theirs.append(samples_per_second([*peer, *common], core))
            widths = "-".join(["784", *([] if hidden == "none" else hidden.split(",")), "10"])
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            print(f"| {widths}, {batch} | {spread(ours, 0)} | {spread(theirs, 0)} | {spread(ratios, 2)} |", flush=True)


if __name__ == "__main__":
    main()
