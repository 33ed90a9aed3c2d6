"""What the speed benchmarks share: their options, the data, the workloads, and how each program is started."""

import argparse
import gzip
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

BENCH = Path(__file__).resolve().parent
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
CORES = sorted(os.sched_getaffinity(0))[-2:]
# Without these instructions, bf16 is slower than float32 in both programs, and PyTorch's would take hours.
HAS_BF16 = bool({"avx512_bf16", "amx_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
PRECISIONS = ["fp32", "bf16"] if HAS_BF16 else ["fp32"]
FASTEST_PRECISION = PRECISIONS[-1]


@dataclass
class Workload:
    hidden: str
    batch: int
    steps: int
    has_zeros: bool = True

    def __str__(self):
        widths = "-".join(["784", *([] if self.hidden == "none" else self.hidden.split(",")), "10"])
        return f"{widths}, {self.batch}{'' if self.has_zeros else ', no zeros'}"

    def arguments(self, scratch):
        data = scratch / ("train.h5" if self.has_zeros else "train-no-zeros.h5")
        model = ["--hidden", self.hidden, "--activation", "relu" if self.has_zeros else "gelu"]
        return ["--data", data, *model, "--batch-size", self.batch, "--steps", self.steps]


@dataclass
class ModelWorkload:
    model: str
    data: str
    batch: int
    steps: int

    def __str__(self):
        return f"{self.model} on {self.data}, {self.batch}"

    def arguments(self, scratch):
        model = ["--model", *self.model.split(), "--optimizer", "adam"]
        return ["--data", scratch / f"{self.data}.h5", *model, "--batch-size", self.batch, "--steps", self.steps]


DISTILGPT2 = "--layers 6 --width 768 --heads 12 --max-context 1024 --vocabulary 50257"
WORKLOADS = {
    "linear": Workload("none", 128, 4690),
    "default": Workload("256", 128, 938),
    "wide": Workload("1024,1024", 512, 40),
    "dense": Workload("256", 128, 938, has_zeros=False),
    "cnn": ModelWorkload("cnn --hidden 128", "28x28", 128, 60),
    "cnn-small": ModelWorkload("cnn --channels 24,48 --hidden 96", "28x28", 100, 120),
    "resnet18": ModelWorkload("resnet18", "3x64x64", 32, 12),
    "resnet50": ModelWorkload("resnet50", "3x64x64", 32, 6),
    "gpt2": ModelWorkload("gpt2", "bytes", 16, 15),
    "llama": ModelWorkload("llama", "bytes", 16, 15),
    "gpt2-10m": ModelWorkload("gpt2 --layers 4 --width 384 --heads 6 --context 256 --vocabulary 8192", "tokens", 8, 12),
    "gpt2-82m": ModelWorkload(f"gpt2 {DISTILGPT2} --context 256", "tokens", 4, 6),
    "resnet18-128": ModelWorkload("resnet18", "3x128x128", 16, 24),
    "resnet50-128": ModelWorkload("resnet50", "3x128x128", 16, 10),
}


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--python", default=sys.executable, help="a Python that has torch and h5py")
    parser.add_argument("--codistill", type=Path, default=BENCH.parents[1] / "build/bin/codistill")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    )
    parser.add_argument("--repeats", type=int, default=5)
    return parser


def write_fashion_mnist(folder, scratch):
    def read(name, header_bytes):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), "u1", offset=header_bytes)

    for name, part, darkest in [("train", "train", 0), ("test", "t10k", 0), ("train-no-zeros", "train", 1)]:
        with h5py.File(scratch / f"{name}.h5", "w") as file:
            file["x"] = np.maximum(read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784), darkest)
            file["y"] = read(f"{part}-labels-idx1-ubyte.gz", 8)


def write_other_data(scratch):
    """The rows of train.h5 as images, random images with three channels, and random tokens."""
    with h5py.File(scratch / "train.h5") as flat, h5py.File(scratch / "28x28.h5", "w") as file:
        file["x"], file["y"] = flat["x"][:].reshape(-1, 28, 28), flat["y"][:]
    draws = np.random.default_rng(0)
    with h5py.File(scratch / "3x64x64.h5", "w") as file:
        file["x"] = draws.integers(0, 256, (2048, 3, 64, 64), "u1")
        file["y"] = draws.integers(0, 10, 2048, "u1")
    with h5py.File(scratch / "bytes.h5", "w") as file:
        file["tokens"] = draws.integers(0, 256, 2**20 + 1, "u1")
    with h5py.File(scratch / "3x128x128.h5", "w") as file:
        file["x"] = draws.integers(0, 256, (512, 3, 128, 128), "u1")
        file["y"] = draws.integers(0, 10, 512, "u1")
    with h5py.File(scratch / "tokens.h5", "w") as file:
        file["tokens"] = draws.integers(0, 8192, 2**20 + 1, "u2")


def bible():
    """The King James Bible, from Debian's bible-kjv."""
    return execute(["bible", "-l100000", "gen1:1-rev22:21"]).stdout.encode()


def write_random_images(scratch):
    """For a benchmark whose speed does not depend on the values."""
    draws = np.random.default_rng(0)
    with h5py.File(scratch / "train.h5", "w") as file:
        file["x"] = draws.integers(1, 256, (60_000, 784), "u1")
        file["y"] = draws.integers(0, 10, 60_000, "u1")


def execute(command, cores=None, errors="strict"):
    """Runs it on so many cores, or on all."""
    pinning = ["taskset", "-c", ",".join(map(str, CORES[-cores:]))] if cores else []
    words = [str(word) for word in [*pinning, *command]]
    result = subprocess.run(words, capture_output=True, text=True, errors=errors, env=os.environ | AS_ROOT)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result


def launcher(ranks):
    # Open MPI would choose cores of its own.
    own_core = f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {CORES[0]} : {CORES[-1]})) "$@"'
    return ["mpirun", "--bind-to", "none", "-n", ranks, "sh", "-c", own_core, "sh"] if ranks > 1 else []


def train(executable, arguments, ranks=1, pinned=True):
    """The summary and the log of a run that saves only at its end, as the PyTorch script does."""
    with tempfile.TemporaryDirectory() as out:
        run = ["--out", out, "--checkpoint-every", "1e9", "--json"]
        result = execute([*launcher(ranks), executable, "train", *arguments, *run], ranks if pinned else None)
    return json.loads(result.stdout), result.stderr


def rate(*arguments, **options):
    return train(*arguments, **options)[0]["samples_per_second"]


def time_gemms(executable, arguments):
    """The summary of a run with the stopwatch of stopwatches.cpp, and its seconds in gemms."""
    summary, log = train(executable.parents[1] / "tests/bench/codistill_timed", arguments)
    return summary, float(re.search(r"seconds in gemm: ([\d.]+)", log)[1])


def in_turn(repeats, **measures):
    """Each measure's results. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(repeats)]
    return {name: np.array([results[name] for results in rounds]) for name in measures}


def contenders(measures):
    """Those whose speed, in one trial, is so near the best that noise could hide the winner."""
    speeds = {name: np.ravel(measure())[0] for name, measure in measures.items()}
    return {name: measures[name] for name, speed in speeds.items() if speed >= 0.7 * max(speeds.values())}


def spread(values, form=",.0f"):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
