"""A table with categories and gaps, its encoding in NumPy, and the cases of weighted losses."""

import numpy as np
from harness import write_h5
from model_cases import starting_weights

ROWS = 60
TRAINING = "--hidden 8 --activation tanh --batch-size 16 --steps 8 --lr 0.01"


def make_columns(rows=ROWS, seed=0):
    """Values are exact in float32 and in text. An empty text, or NaN, is missing."""
    draws = np.random.RandomState(seed)
    columns = {
        "age": draws.randint(-40, 40, rows) / 16,
        "home": draws.choice(["rent", "own", "élan, vital", ""], rows, p=[0.4, 0.3, 0.2, 0.1]),
        "income": np.where(draws.uniform(size=rows) < 0.15, np.nan, draws.randint(0, 64, rows) / 32),
        "zone": draws.choice([2, 10, 300], rows),
    }
    return columns | {"label": (columns["age"] + (columns["home"] == "own") > 0.3).astype("i8")}


def write_csv(path, columns, missing="NA"):
    def cell(value):
        if isinstance(value, str):
            return f'"{value}"' if "," in value else value or missing
        return missing if np.isnan(value) else str(value)

    lines = [map(cell, columns), *(map(cell, row) for row in zip(*columns.values(), strict=True))]
    path.write_text("".join(",".join(line) + "\n" for line in lines))
    return path


def encoded(columns, training=None):
    """The features of `--categorical zone --missing impute`."""
    training = training or columns

    def one_hot(name):
        return [columns[name].astype(str) == value for value in sorted(set(training[name].astype(str)))]

    income = np.where(np.isnan(columns["income"]), np.nanmean(training["income"]), columns["income"])
    features = [columns["age"], *one_hot("home"), income, np.isnan(columns["income"]), *one_hot("zone")]
    return np.column_stack(features).astype("f4")


# 23 rows in batches of 11 leave a last batch of one row: fewer rows than ranks.
WEIGHTED_RUN = "--hidden 6 --optimizer sgd --lr 0.1 --momentum 0.9 --batch-size 11 --steps 6 --no-shuffle"
WEIGHTED = {
    "samples": "--sample-weights w",
    "classes": "--class-weights 0.5,3,1",
    "smoothed": "--class-weights 0.5,3,1 --label-smoothing 0.2",
    "both": "--class-weights balanced --sample-weights w --accumulate 2",
    "regression": "--sample-weights w --normalize-targets standard --labels target",
}


def weighted_rows():
    draws = np.random.RandomState(1)
    x, w = draws.normal(size=(23, 5)).astype("f4"), draws.uniform(0, 1e-3, 23) * (np.arange(23) != 4)
    return {"x": x, "y": np.arange(23) ** 2 % 7 % 3, "w": w, "target": draws.normal(size=(23, 3)) * [1e6, 1, 1e-4] + 5}


def weighted_start():
    shapes = {"layers.0.weight": (6, 5), "layers.0.bias": (6,), "layers.1.weight": (3, 6), "layers.1.bias": (3,)}
    return starting_weights(shapes)


def write_weighted_case(folder):
    write_h5(folder / "data.h5", **weighted_rows())
    write_h5(folder / "start.h5", **{f"teams/0/model/{name}": values for name, values in weighted_start().items()})
    return f"--data data.h5 --init-from start.h5 {WEIGHTED_RUN} --accept columns,idle-options"
