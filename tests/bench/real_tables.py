#!/usr/bin/python3
"""Trains on eight real tables with the defaults, beside scikit-learn's MLP with the same encoding and early stopping.

It needs Debian's r-cran-modeldata, pandas and scikit-learn. Exits 1 if the default seed misses a target.
"""

import io
import json
import sys
import tempfile
from contextlib import chdir

import pandas as pd
import workloads
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from workloads import execute, print_header, print_row, spread

# The label, the figure, its target, and what the one error asks for.
TABLES = {
    "iris": ("target", "accuracy", 0.94, ""),
    "wine": ("target", "accuracy", 0.95, ""),
    "breast_cancer": ("target", "accuracy", 0.94, ""),
    "mlc_churn": ("churn", "accuracy", 0.90, ""),
    "credit_data": ("Status", "accuracy", 0.78, "--missing impute"),
    "concrete": ("compressive_strength", "r2", 0.85, ""),
    "ames": ("Sale_Price", "r2", 0.75, "--task regress"),
    "diabetes": ("target", "r2", 0.30, "--task regress"),
}


def read_table(name):
    if hasattr(datasets, f"load_{name}"):
        return getattr(datasets, f"load_{name}")(as_frame=True).frame
    text = execute(["Rscript", "-e", f"write.csv(modeldata::{name})"]).stdout
    return pd.read_csv(io.StringIO(text), index_col=0, keep_default_na=False, na_values="NA")


def our_score(executable, label, figure, options, seed):
    seeds = f"--seed {seed} --data-seed {seed}" if seed else ""
    execute([executable, "train", *f"--data train.csv --labels {label} --out run-{seed} {options} {seeds}".split()])
    evaluate = [executable, "eval", "--checkpoint", f"run-{seed}", "--data", "test.csv", "--json"]
    return json.loads(execute(evaluate).stdout)[figure]


def their_score(parts, label, figure, seed):
    (x, y), test = ((part.drop(columns=label), part[label]) for part in parts)
    encoding = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
        remainder=SimpleImputer(add_indicator=True),
        sparse_threshold=0,
    )
    options = {"hidden_layer_sizes": [256], "early_stopping": True, "max_iter": 10_000, "random_state": seed}
    options |= {"batch_size": min(128, len(x) * 4 // 5), "n_iter_no_change": max(10, 300 * 128 // len(x))}
    regressor = TransformedTargetRegressor(MLPRegressor(**options), transformer=StandardScaler())
    model = make_pipeline(encoding, StandardScaler(), regressor if figure == "r2" else MLPClassifier(**options))
    return model.fit(x, y).score(*test)


def main():
    options = workloads.make_parser(__doc__).parse_args()
    executable, seeds, has_missed = options.codistill.resolve(), range(options.repeats), False
    print_header("Table", "Added option", "Figure", "Default seed", "All seeds", "scikit-learn")
    for name, (label, figure, target, more) in TABLES.items():
        parts = train_test_split(read_table(name), test_size=0.25, random_state=0)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            parts[0].to_csv("train.csv", index=False), parts[1].to_csv("test.csv", index=False)
            ours = [our_score(executable, label, figure, more, seed) for seed in seeds]
        theirs = [their_score(parts, label, figure, seed) for seed in seeds]
        print_row(
            f"`{name}`", more and f"`{more}`", figure, f"{ours[0]:.3f}", spread(ours, ".3f"), spread(theirs, ".3f")
        )
        has_missed |= ours[0] < target
    return has_missed


if __name__ == "__main__":
    sys.exit(main())
