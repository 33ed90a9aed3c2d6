"""Bad input gives one message that names the cause, and code 2, before anything is written."""

import numpy as np
import pytest
from harness import make_rows, run, write_h5
from numpy_model import random_model, write_models


def changed(array, place, value):
    array = array.astype("f8")
    array[place] = value
    return array


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    x, y = make_rows()
    for name, datasets in {
        "good": {},
        "short": {"y": y[:-1]},
        "nan-x": {"x": changed(x, (17, 3), np.nan)},
        "huge-x": {"x": changed(x, (17, 3), 1e300)},
        "nan-y": {"y": changed(y, 18, np.nan)},
        "odd-y": {"y": changed(y, 19, 1.7)},
        "new-y": {"y": changed(y, 20, 9)},
        "same-y": {"y": y * 0},
        "text-y": {"y": y.astype("S1")},
        "real-y": {"y": x[:, 0]},
        "narrow": {"x": x[:, :5]},
        "bytes": {"x": x.astype("u1")},
        "empty": {"x": x[:0], "y": y[:0]},
        "one-row": {"x": x[:1], "y": x[:1, 0]},
    }.items():
        write_h5(folder / f"{name}.h5", **({"x": x, "y": y} | datasets))
    (folder / "cut.h5").write_bytes((folder / "good.h5").read_bytes()[:5000])
    (folder / "table.csv").write_text("a,b\n1,2\n")
    (folder / "typo.toml").write_text("lr = 0.1\nbatch_size = 4\n")
    write_models(folder / "two.h5", [random_model(0), random_model(1)])
    write_models(folder / "nan-model.h5", [random_model(0) | {"layers.1.bias": np.full(4, np.nan)}])
    return folder


def assert_refused(arguments, words, ranks, files, out):
    result = run(f"train --out {out} {arguments}", ranks, expect=2, cwd=files)
    assert words in result.error
    assert result.stdout == "" and "HDF5-DIAG" not in result.stderr
    assert not out.exists()


ON_ANY_RANK_COUNT = {
    "--data absent.h5": "cannot read absent.h5: No such file",
    "--data good.h5 --labels target": 'no dataset "target". It holds x [200, 12] and y [200]',
    "--data short.h5": "short.h5:/x has 200 rows, but short.h5:/y has 199",
    "--data nan-x.h5": "nan-x.h5:/x row 17, column 3 holds NaN",
    "--data nan-y.h5": "nan-y.h5:/y row 18 holds NaN",
    "--data odd-y.h5": "row 19 holds 1.7, but 199 of the 200 labels are whole",
    "--data odd-y.h5 --task classify": "row 19 holds 1.7, but class labels must be whole",
    "--data good.h5 --teams 2": "cannot form 2 teams",
    "--data good.h5 --epocs 3": "no option --epocs. Did you mean --epochs?",
    "--data good.h5 --hidden 3000000,3000000": "of memory on each rank",
}


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("arguments", ON_ANY_RANK_COUNT)
def test_refused_alone_and_on_several_ranks(arguments, ranks, files, tmp_path):
    assert_refused(arguments, ON_ANY_RANK_COUNT[arguments], ranks, files, tmp_path / "run")


ALONE = {
    "": "--data is missing",
    "--data table.csv": "Its columns are a and b. Name the right one with --labels",
    "--data ftp://host/a.h5": "has the scheme ftp://",
    "--data cut.h5": "cut.h5",
    "--data empty.h5": "is empty",
    "--data huge-x.h5": "too large for float32",
    "--data text-y.h5 --task regress": "holds text",
    "--data same-y.h5": "nothing to classify",
    "--data good.h5 --test-data new-y.h5": "row 20 holds the label 9",
    "--data good.h5 --test-data narrow.h5": "has 5 features in each row, but good.h5 has 12",
    "--data good.h5 --test-data bytes.h5": "only one holds uint8",
    "--data good.h5 --validation-fraction 0.001": "leaves none for validation",
    "--data good.h5 --config typo.toml": 'line 2: there is no option "batch_size". Did you mean batch-size?',
    "--data good.h5 --config absent.toml": "cannot read absent.toml",
    "--data good.h5 --learning_rate=1": "Did you mean --lr?",
    "--data good.h5 --lr": "--lr needs a value",
    "--data --lr 1": "--data needs a value",
    "--data good.h5 --hidden 8 4": 'did not expect "4"',
    "--data good.h5 --batch-size 0": '--batch-size is "0", but must be a whole number from 1',
    "--data good.h5 --optimizer rmsprop": "one of adam, adamw, sgd, lamb",
    "--data good.h5 --init-from good.h5": "no weights under /teams/0/model",
    "--data good.h5 --init-from two.h5 --hidden 9": "has the shape [8, 12], but this model needs [9, 12]",
    "--data good.h5 --init-from nan-model.h5 --hidden 8": "layers.1.bias holds NaN",
    # Options that make no sense together.
    "--data good.h5 --distill logit --split-data": "--split-data gives them different rows",
    "--data good.h5 --data good.h5 --distill logit": "one --data for each team gives them different rows",
    "--data good.h5 --distill weights --teams 1": "needs at least 2 teams",
    "--data good.h5 --split-data": "there is only one",
    "--data good.h5 --data good.h5 --split-data": "each team has its own --data already",
    "--data good.h5 --data good.h5 --teams 3": "--data is given 2 times, but --teams is 3",
    "--data good.h5 --distill logit --distill-overlap": "needs --distill weights",
    "--data good.h5 --distill logit --exchange-dtype bf16": "needs --distill weights",
    "--data good.h5 --distill logit --distill-every 5": "logits are exchanged in every step",
    "--data good.h5 --patience 2": "Add --validation-fraction",
    "--data good.h5 --momentum 0.9": "is for --optimizer sgd",
    "--data good.h5 --epochs 1 --steps 1": "Keep one",
    "--data real-y.h5 --label-smoothing 0.1": "this is a regression",
}


@pytest.mark.parametrize("arguments", ALONE)
def test_refused(arguments, files, tmp_path):
    assert_refused(arguments, ALONE[arguments], None, files, tmp_path / "run")


@pytest.mark.parametrize(
    ("arguments", "ranks", "words"),
    [
        ("--data good.h5 --data nan-x.h5", 4, "nan-x.h5:/x row 17"),
        ("--data good.h5 --data narrow.h5", 2, "narrow.h5 has 5 features"),
        ("--data good.h5 --data real-y.h5", 2, "ask for different tasks"),
        ("--data one-row.h5 --teams 2 --split-data", 2, "leaves team 1 none"),
        ("--data real-y.h5 --distill weights --distill-loss kl", 2, "kl compares class probabilities"),
        ("--data good.h5 --teams 3 --hidden 8 --init-from two.h5", 3, "weights of 2 teams, but this run has 3"),
    ],
)
def test_refused_for_teams(arguments, ranks, words, files, tmp_path):
    assert_refused(arguments, words, ranks, files, tmp_path / "run")


def test_a_team_without_rows_is_named_also_when_the_summary_is_large(tmp_path):
    wide = write_h5(tmp_path / "wide.h5", x=np.eye(2, 3), y=np.random.default_rng(0).normal(size=(2, 20_000)))
    result = run(f"train --data {wide} --teams 3 --split-data --timeout 5 --out {tmp_path}/run", 3, expect=2)
    assert "leaves team 2 none" in result.error
