#!/usr/bin/python3
"""Trains on two tables of R's modeldata as write.csv saves them, beside scikit-learn's MLP.

It needs Debian's r-cran-modeldata, pandas and scikit-learn. Every fifth row is a test row.
"""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import workloads
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from workloads import execute, print_header, print_row, spread

COMMON = "--normalize standard --validation-fraction 0.1 --patience 5 --epochs 100"
TABLES = {
    "credit_data": (["Status"], "--missing impute"),
    "ames": (["Sale_Price", "Latitude", "Year_Built"], "--normalize-targets standard"),
}


def write_parts(name):
    header, *rows = execute(["Rscript", "-e", f"write.csv(modeldata::{name})"]).stdout.splitlines(keepends=True)
    Path("test.csv").write_text(header + "".join(rows[4::5]))
    del rows[4::5]
    Path("train.csv").write_text(header + "".join(rows))


def our_scores(executable, labels, options, seed):
    arguments = f"--data train.csv --labels {','.join(labels)} {options} {COMMON} --seed {seed} --data-seed {seed}"
    execute([executable, "train", "--out", f"run-{seed}", *arguments.split()])
    evaluate = [executable, "eval", "--checkpoint", f"run-{seed}", "--best", "--data", "test.csv", "--json"]
    found = json.loads(execute(evaluate).stdout)
    return [found["auc"]] if "auc" in found else [output["r2"] for output in found["outputs"]]


def their_scores(labels, seed):
    parts = [
        pd.read_csv(name, index_col=0, keep_default_na=False, na_values="NA") for name in ("train.csv", "test.csv")
    ]
    (x, y), (test_x, test_y) = ((part.drop(columns=labels), part[labels]) for part in parts)
    encoding = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include=object)),
        remainder=SimpleImputer(add_indicator=True),
        sparse_threshold=0,
    )
    options = {"hidden_layer_sizes": [256], "batch_size": 128, "early_stopping": True, "random_state": seed}
    if len(labels) == 1:
        model = make_pipeline(encoding, StandardScaler(), MLPClassifier(**options)).fit(x, y[labels[0]] == "good")
        return [roc_auc_score(test_y[labels[0]] == "good", model.predict_proba(test_x)[:, 1])]
    regressor = TransformedTargetRegressor(MLPRegressor(**options), transformer=StandardScaler())
    predictions = make_pipeline(encoding, StandardScaler(), regressor).fit(x, y).predict(test_x)
    return r2_score(test_y, predictions, multioutput="raw_values")


def main():
    options = workloads.make_parser(__doc__).parse_args()
    executable, seeds = options.codistill.resolve(), range(options.repeats)
    print_header("Table", "Label", "codistill", "scikit-learn")
    for name, (labels, arguments) in TABLES.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_parts(name)
            ours = [our_scores(executable, labels, arguments, seed) for seed in seeds]
            theirs = [their_scores(labels, seed) for seed in seeds]
        for i, label in enumerate(labels):
            print_row(name, label, *(spread([run[i] for run in runs], ".3f") for runs in (ours, theirs)))


if __name__ == "__main__":
    main()
