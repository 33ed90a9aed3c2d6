"""The data of the study's cases.

A writer fills a folder, and returns a Data. Validation rows come on top of the training rows, so that a run which
stops early trains on as many as one that does not.
"""

import functools
import gzip
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Data:
    """Options of `codistill train`."""

    test: Path
    of_teams: list[object]
    with_validation: list[object]
    pooled: list[object]


def write_bible(folder: Path, blocks_of_a_team: int, held_out: int) -> Data:
    """The first 4 MiB of the King James Bible in shuffled blocks of 4,096 bytes. The last 64 are the test set."""
    text = subprocess.run(["bible", "-l100000", "gen1:1-rev22:21"], stdout=subprocess.PIPE, check=True).stdout
    blocks = np.random.default_rng(0).permutation(np.frombuffer(text, "u1", 4 << 20).reshape(-1, 4096))
    count = 2 * blocks_of_a_team
    blocks[:count].tofile(folder / "train.txt")
    blocks[: count + held_out].tofile(folder / "more.txt")
    blocks[-64:].tofile(folder / "test.txt")
    split = ["--teams", 2, "--split-data"]
    return Data(
        folder / "test.txt",
        ["--data", folder / "train.txt", *split],
        ["--data", folder / "more.txt", *split, "--validation-fraction", held_out / (count + held_out)],
        ["--data", folder / "train.txt"],
    )


@functools.cache
def mnist_1d() -> dict[str, tuple[Array, Array]]:
    """Its 4,000 training rows. The other parts are from another seed."""
    import mnist1d.data

    options = mnist1d.data.get_dataset_args()
    usual = mnist1d.data.make_dataset(options)
    options.seed, options.num_samples, options.train_split = 1, 26_000, 1
    other = mnist1d.data.make_dataset(options)
    parts = {"unlabelled": slice(20_000), "test": slice(20_000, 25_000), "validation": slice(25_000, None)}
    return {"train": (usual["x"], usual["y"])} | {name: (other["x"][s], other["y"][s]) for name, s in parts.items()}


def write_rows(path: Path, *parts: tuple[Array, Array]) -> Path:
    with h5py.File(path, "w") as file:
        file["x"] = np.concatenate([x for x, _ in parts]).astype("f4")
        file["y"] = np.concatenate([y for _, y in parts])
    return path


def write_signals(folder: Path) -> Data:
    """For one team."""
    parts = mnist_1d()
    paths = {name: write_rows(folder / f"{name}.h5", parts[name]) for name in ["train", "test", "unlabelled"]}
    more = write_rows(folder / "more.h5", parts["train"], parts["validation"])
    training: list[object] = ["--data", paths["train"]]
    return Data(paths["test"], training, ["--data", more, "--validation-fraction", 0.2], training)


def write_skewed_signals(folder: Path, seed: int, own_share: float) -> Data:
    """Team 0 has that share of each of the classes 0 to 4, team 1 of 5 to 9, and each the rest of the other's.

    Which rows those are moves the accuracy more than the first weights do, so the seed draws them.
    """

    def part_of(team: int, name: str) -> tuple[Array, Array]:
        x, y = mnist_1d()[name]
        draws, strays = np.random.default_rng(seed), np.zeros(len(y), bool)
        for label in range(10):
            of_class = np.flatnonzero(y == label)
            strays[draws.permutation(of_class)[round(own_share * len(of_class)) :]] = True
        rows = ((y >= 5) != strays) == team
        return x[rows], y[rows]

    data = write_signals(folder)
    data.of_teams, data.with_validation = [], ["--validation-fraction", 0.2]
    for team in (0, 1):
        train, validation = part_of(team, "train"), part_of(team, "validation")
        data.of_teams += ["--data", write_rows(folder / f"train-{team}.h5", train)]
        data.with_validation += ["--data", write_rows(folder / f"more-{team}.h5", train, validation)]
    return data


def split_images(source: Path) -> Data:
    """There are no further rows, so a tenth of these is held out."""
    split: list[object] = ["--data", source, "--teams", 2, "--split-data"]
    return Data(source, split, [*split, "--validation-fraction", 0.1], ["--data", source])


def write_mislabelled_images(folder: Path, seed: int, source: Path) -> Data:
    """The first 4,500 images, and 500 more to validate on. Two of every five get another class."""
    x, y = (
        np.frombuffer(gzip.decompress((source / f"train-{name}-ubyte.gz").read_bytes()), "u1", 5000 * size, header)
        for name, size, header in [("images-idx3", 784, 16), ("labels-idx1", 1, 8)]
    )
    draws = np.random.default_rng(seed)
    y = (y + (draws.permutation(5000) < 2000) * draws.integers(1, 10, 5000)) % 10
    for name, rows in {"train": 4500, "more": 5000}.items():
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["x"], file["y"] = x.reshape(-1, 784)[:rows], y[:rows]
    split: list[object] = ["--teams", 2, "--split-data"]
    more = ["--data", folder / "more.h5", *split, "--validation-fraction", 0.1]
    return Data(source, ["--data", folder / "train.h5", *split], more, ["--data", folder / "train.h5"])
