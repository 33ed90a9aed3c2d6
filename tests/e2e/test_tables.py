"""Tables with categories and gaps, in each form in which they are saved."""

import h5py
import numpy as np
import pytest
from data_forms import refusal
from harness import SAMPLES, need_module, run, train, write_h5
from numpy_model import outputs
from resuming import assert_resumes_to_the_same_bits
from table_cases import TRAINING, encoded, make_columns, write_csv
from test_export import load
from test_onnx_export import predictions_of, session_of

COLUMNS, TEST = make_columns(), make_columns(20, 1)
FEATURES = ["age", "home", "income", "zone"]
ENCODING = "--categorical zone --missing impute"


def as_bytes(columns):
    return {name: np.char.encode(values) if values.dtype.kind == "U" else values for name, values in columns.items()}


def as_records(columns):
    return np.rec.fromarrays(list(as_bytes(columns).values()), names=list(columns))


def to_hdf(path, columns, categorical=False, **options):
    frame = need_module("pandas").DataFrame(columns).replace({"home": {"": None}})
    (frame.astype({"home": "category"}) if categorical else frame).to_hdf(path, key="frame", **options)


def write_netcdf(path, columns):
    with need_module("netCDF4").Dataset(path, "w") as file:
        file.createDimension("x", len(columns["age"]))
        file.createVariable("x", "f4", "x")[:] = np.arange(len(columns["age"]))
        age = file.createVariable("age", "i2", "x")
        age.scale_factor, age.add_offset = 1 / 16, 2.0
        age[:] = columns["age"]
        file.createVariable("home", str, "x")[:] = columns["home"].astype(object)
        income = file.createVariable("income", "f4", "x", fill_value=-999)
        income[:] = np.ma.masked_invalid(columns["income"])
        for name in ("zone", "label"):
            file.createVariable(name, "i4", "x")[:] = columns[name]


def write_shards(path, columns):
    """The first lacks a category, and the second has its columns in another order."""
    path.mkdir()
    end = max(np.argmax(columns["home"] == "élan, vital"), 2)
    write_csv(path / "part-0.csv", {name: values[:end] for name, values in columns.items()})
    write_csv(path / "part-1.csv", {name: values[end:] for name, values in reversed(columns.items())})


def write_apart(path, columns):
    ids = np.arange(len(columns["age"])) + 100
    write_csv(path.with_name(f"x_{path.name}"), {"id": ids} | {name: columns[name] for name in FEATURES})
    write_csv(path.with_name(f"y_{path.name}"), {"id": ids, "label": columns["label"]})


def write_packed(path, columns):
    run(f"pack {write_csv(path.with_suffix('.csv'), columns)} {ENCODING} --output {path}")


# The ending of its files, how they are written, and the options beside ENCODING.
FORMS = {
    "csv": (".csv", write_csv, ""),
    "csv-with-empty-cells": (".csv", lambda path, columns: write_csv(path, columns, ""), ""),
    "csv-with-other-columns": (
        ".csv",
        lambda path, columns: write_csv(path, dict(reversed(columns.items())) | {"a, b": columns["age"] * 2}),
        "--features age,home,income,zone",
    ),
    "shards": ("", write_shards, ""),
    "datasets": (".h5", lambda path, columns: write_h5(path, **as_bytes(columns)), ""),
    "listed-datasets": (
        ".h5",
        lambda path, columns: write_h5(path, **as_bytes(columns), x=[1]),
        "--features age,home,income,zone",
    ),
    "npz": (".npz", lambda path, columns: np.savez(path, **columns), "--features age,home,income,zone --labels label"),
    "compound": (".h5", lambda path, columns: write_h5(path, data=as_records(columns)), ""),
    "pandas-table": (".h5", lambda path, columns: to_hdf(path, columns, format="table"), ""),
    "pandas-categories": (
        ".h5",
        lambda path, columns: to_hdf(path, columns, True, format="table", data_columns=["age"]),
        "",
    ),
    "netcdf": (".nc", write_netcdf, ""),
    "packed": (".h5", write_packed, ""),
}


def outcome(folder, options, ranks=None):
    team = train(folder / "run", f"{options} {TRAINING}", ranks, cwd=folder).summary["teams"][0]
    return team["weights_hash"], team["test_loss"]


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    folder = tmp_path_factory.mktemp("by-hand")
    write_h5(folder / "train.h5", x=encoded(COLUMNS), y=COLUMNS["label"])
    write_h5(folder / "data.h5", x=encoded(TEST, COLUMNS), y=TEST["label"])
    return outcome(folder, "--data train.h5 --test-data data.h5"), predictions_of("run", folder)["probability"]


def predicted(folder, model, data):
    run(f"predict --checkpoint {model} --data {data} --output out.h5", cwd=folder)
    with h5py.File(folder / "out.h5") as file:
        return file["probability" if "probability" in file else "prediction"][:]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_trains_and_predicts_as_the_rows_encoded_by_hand(form, by_hand, tmp_path):
    ending, write, options = FORMS[form]
    write(tmp_path / f"first{ending}", COLUMNS)
    write(tmp_path / f"second{ending}", TEST)
    options += f" --data first{ending} --test-data second{ending} {'' if form == 'packed' else ENCODING}"
    assert outcome(tmp_path, options) == by_hand[0]
    write_csv(tmp_path / "new.csv", {name: TEST[name] for name in reversed(FEATURES)})
    for data in (f"second{ending}", "new.csv"):
        assert np.array_equal(predicted(tmp_path, "run", data), by_hand[1])


def test_labels_may_lie_in_a_second_file_whose_ids_must_agree(by_hand, tmp_path):
    write_apart(tmp_path / "train.csv", COLUMNS)
    write_apart(tmp_path / "test.csv", TEST)
    options = f"--data x_train.csv --test-data x_test.csv --ignore id {ENCODING}"
    assert outcome(tmp_path, f"{options} --labels y_train.csv") == by_hand[0]
    run("eval --checkpoint run --data x_test.csv --labels y_test.csv:label", 2, cwd=tmp_path)
    write_h5(tmp_path / "labels.h5", outcome=COLUMNS["label"])
    (tmp_path / "run").rename(tmp_path / "first")
    assert outcome(tmp_path, f"{options} --labels labels.h5") == by_hand[0]
    write_csv(tmp_path / "turned.csv", {"id": np.arange(60)[::-1] + 100, "label": COLUMNS["label"][::-1]})
    assert 'x_train.csv line 2 has the "id" "100"' in refusal(tmp_path, f"{options} --labels turned.csv")
    assert "has 60 rows, but" in refusal(tmp_path, f"{options} --labels y_test.csv")


def test_streamed_rows_are_encoded_alike_and_a_run_resumes(tmp_path):
    write_csv(tmp_path / "rows.csv", COLUMNS)
    write_h5(tmp_path / "rows.h5", x=encoded(COLUMNS), y=COLUMNS["label"])
    options = f"{TRAINING} --data-memory 2kB --normalize standard"
    expected = train(tmp_path / "expected", f"--data rows.h5 {options}", 2, cwd=tmp_path).hashes
    arguments = f"--data rows.csv --test-data rows.csv {ENCODING} {options}"
    assert assert_resumes_to_the_same_bits(tmp_path / "run", arguments, 2, [3], cwd=tmp_path).hashes == expected


def test_teams_agree_on_categories_and_means_that_only_their_rows_together_show(tmp_path):
    rents = COLUMNS["home"] == "rent"
    for team, rows in enumerate([rents, ~rents]):
        write_csv(tmp_path / f"{team}.csv", {name: values[rows] for name, values in COLUMNS.items()})
        write_h5(tmp_path / f"{team}.h5", x=encoded(COLUMNS)[rows], y=COLUMNS["label"][rows])
    write_csv(tmp_path / "test.csv", TEST)
    options = f"{TRAINING} --sync average --sync-every 2 --class-weights balanced"
    expected = train(tmp_path / "expected", f"--data 0.h5 --data 1.h5 {options}", 2, cwd=tmp_path)
    options += f" --data 0.csv --data 1.csv --test-data test.csv {ENCODING} --evaluators 1 --share-min-rows 1"
    assert train(tmp_path / "run", options, 3, cwd=tmp_path).hashes == expected.hashes


def test_nothing_is_learnt_from_validation_rows(tmp_path):
    write_csv(tmp_path / "rows.csv", COLUMNS | {"home": np.array([f"h{i}" for i in range(60)])})
    options = f"--data rows.csv {ENCODING} --categorical home --validation-fraction 0.25"
    result = run(f"train --out run {options}", cwd=tmp_path)
    assert '"home" (45 values)' in result.stderr


def test_an_unseen_category_is_all_zeros_and_a_new_gap_gets_the_mean(tmp_path):
    folder = train(tmp_path / "run", f"--data {write_csv(tmp_path / 'rows.csv', COLUMNS)} {ENCODING} {TRAINING}")
    new = TEST | {"home": np.array(["boat"] * 20), "zone": np.full(20, 7), "age": np.full(20, np.nan)}
    write_csv(tmp_path / "new.csv", new)
    (warning,) = run("predict --checkpoint run --data new.csv --output out.h5", 2, cwd=tmp_path).lines("warning: ")
    assert '"boat" in column "home" and "7" in column "zone"' in warning
    logits = outputs(folder.weights(), encoded(new | {"age": np.full(20, COLUMNS["age"].mean())}, COLUMNS))
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(predicted(tmp_path, "run", "new.csv"), expected, atol=1e-6)


def test_exports_take_the_columns_and_give_the_units_of_the_data(tmp_path):
    targets = {"price": COLUMNS["age"] * 5e4 + 2e5, "a, b": COLUMNS["zone"] * 1e-6}
    write_csv(tmp_path / "rows.csv", {name: COLUMNS[name] for name in FEATURES} | targets)
    options = f"--data rows.csv {ENCODING} --labels 'price,a, b' --normalize standard --normalize-targets standard"
    options += f" {TRAINING} --steps 300"
    train(tmp_path / "run", options, cwd=tmp_path)
    expected = predicted(tmp_path, "run", "rows.csv")
    np.testing.assert_allclose(expected, np.column_stack(list(targets.values())), atol=1e-4, rtol=0.2)
    sizes = np.abs(expected).max(0)
    for name in ("model.onnx", "model.safetensors"):
        run(f"export --checkpoint run --output {name}", cwd=tmp_path)
        np.testing.assert_allclose(predicted(tmp_path, name, "rows.csv") / sizes, expected / sizes, atol=1e-5)

    home = np.where(COLUMNS["home"] == "", np.nan, np.searchsorted(sorted(set(COLUMNS["home"])), COLUMNS["home"]))
    raw = np.column_stack([COLUMNS["age"], home, COLUMNS["income"], COLUMNS["zone"]]).astype("f4")
    (found,) = session_of(tmp_path / "model.onnx").run(None, {"input": raw})
    np.testing.assert_allclose(found / sizes, expected / sizes, atol=1e-5)
    x = encoded(COLUMNS)
    found = outputs(load(tmp_path / "model.safetensors")[0], (x - x.mean(0)) / x.std(0))
    np.testing.assert_allclose(found / sizes, expected / sizes, atol=1e-5)

    # With the same weights, a student differs from its teacher on no row.
    for start in ("model.safetensors", "model.onnx"):
        again = f"{options} --init-from {start} --teacher run --lr 0 --steps 1"
        assert train(tmp_path / f"from-{start}", again, cwd=tmp_path).summary["teams"][0]["distill_loss"] < 1e-9


def test_a_teacher_may_have_more_categories_and_another_scaling_of_its_target(tmp_path):
    columns = {name: COLUMNS[name] for name in FEATURES} | {"target": COLUMNS["age"] * 8 + 0.3}
    rents = {name: values[COLUMNS["home"] == "rent"] for name, values in columns.items() if name != "income"}
    write_csv(tmp_path / "all.csv", columns)
    write_csv(tmp_path / "rents.csv", rents)
    train(
        tmp_path / "teacher",
        f"--data all.csv --ignore income {ENCODING} --normalize-targets standard {TRAINING}",
        cwd=tmp_path,
    )
    student = train(tmp_path / "run", f"--data rents.csv {ENCODING} --teacher teacher --lr 0 --steps 1", cwd=tmp_path)
    expected = np.mean((predicted(tmp_path, "run", "rents.csv") - predicted(tmp_path, "teacher", "rents.csv")) ** 2)
    assert student.summary["teams"][0]["distill_loss"] == pytest.approx(expected, rel=1e-4)


def test_variables_of_one_shape_become_channels(tmp_path):
    draws = np.random.RandomState(0)
    u, v, y = draws.normal(size=(12, 6, 6)), draws.normal(size=(12, 6, 6)), np.arange(12) % 2
    u[:, 0, 0] = np.nan
    write_h5(tmp_path / "apart.h5", u=u, v=v, y=y)
    write_h5(tmp_path / "stacked.h5", x=np.nan_to_num(np.stack([u, v], 1)), y=y)
    options = "--model cnn --channels 3 --steps 3"
    found = train(tmp_path / "a", f"--data apart.h5 --features u,v --missing impute {options}", cwd=tmp_path)
    assert found.hashes == train(tmp_path / "b", f"--data stacked.h5 {options}", cwd=tmp_path).hashes


def test_a_table_may_have_nothing_but_categories(tmp_path):
    write_csv(tmp_path / "rows.csv", {"class": COLUMNS["home"], "cap": np.resize(["flat", "bell"], 60)}, "none")
    assert train(tmp_path / "run", f"--data rows.csv {TRAINING}", cwd=tmp_path).weights()["layers.0.weight"].shape == (
        8,
        2,
    )
    write_csv(tmp_path / "new.csv", {"id": np.array(["a", "b"]), "cap": np.array(["bell", "flat"])})
    assert predicted(tmp_path, "run", "new.csv").shape == (2, 4)


def test_the_stored_table_and_its_run_still_serve(tmp_path):
    sample = SAMPLES / "tables-2"
    with h5py.File(sample / "predictions.h5") as file:
        expected = file["prediction"][:]
    for model in ("run", "model.safetensors", "model.onnx"):
        np.testing.assert_allclose(predicted(tmp_path, sample / model, sample / "packed.h5"), expected, rtol=1e-5)
    options = f"--config {sample}/run/config.toml --data {sample}/packed.h5 --validation-data {sample}/packed.h5"
    resumed = train(tmp_path / "run", f"{options} --resume {sample}/run/checkpoints/checkpoint-000000.h5")
    np.testing.assert_allclose(predicted(tmp_path, resumed.path, sample / "packed.h5"), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ({}, "", '("home") holds "NA", which means that it is missing'),
        ({}, "--ignore home", "train with --missing impute"),
        ({"label": np.where(np.arange(60) == 7, np.nan, 1.5)}, f"{ENCODING} --task regress", "line 9, column 5"),
        ({"home": np.array([f"r{i}" for i in range(60)])}, ENCODING, "as ids or notes do"),
        ({"home": np.array(["1", "2", "3+"] * 20)}, ENCODING, "--categorical"),
        ({}, f"{ENCODING} --categorical nowhere", '--categorical names "nowhere"'),
        ({}, f"{ENCODING} --features age,label", "which holds the labels"),
        ({}, f"{ENCODING} --labels age,nowhere", 'no column "nowhere"'),
        ({}, f"{ENCODING} --model cnn", "Use the default --model"),
    ],
)
def test_a_table_that_leaves_a_question_is_refused(change, options, reason, tmp_path):
    assert reason in refusal(tmp_path, f"--data {write_csv(tmp_path / 'rows.csv', COLUMNS | change)} {options}")


def test_pandas_pickled_texts_are_named_and_can_be_dropped(tmp_path):
    to_hdf(tmp_path / "fixed.h5", COLUMNS)
    assert 'format="table"' in refusal(tmp_path, f"--data fixed.h5 {ENCODING}")
    options = f"{ENCODING} --ignore home {TRAINING}"
    expected = train(tmp_path / "csv", f"--data {write_csv(tmp_path / 'rows.csv', COLUMNS)} {options}").hashes
    assert train(tmp_path / "run", f"--data fixed.h5 {options}", cwd=tmp_path).hashes == expected
