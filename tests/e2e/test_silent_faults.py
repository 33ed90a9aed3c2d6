"""Files that are easy to misread: those of tests/samples/faults, and others of each kind."""

import gzip
import json
import shutil

import h5py
import numpy as np
import pytest
from data_forms import refusal, write_matlab
from harness import SAMPLES, RunFolder, make_rows, need_module, run, train, write_h5
from table_cases import write_csv

X, Y = make_rows(rows=24, features=3, classes=2)


@pytest.fixture
def here(tmp_path):
    """here(sample, command) runs it in a copy of that sample's folder."""

    def run_there(sample, command, expect=0):
        folder = tmp_path / sample
        if not folder.exists():
            shutil.copytree(SAMPLES / "faults" / sample, folder)
        output = {"train": "--out run", "pack": "--output out.h5 --json", "predict": "--output out.csv"}
        return run(f"{command} {output.get(command.split()[0], '')}", expect=expect, cwd=folder)

    return run_there


def warnings_of(folder, options):
    shutil.rmtree(folder / "run", ignore_errors=True)
    return "\n".join(run(f"train --out run --steps 1 {options}", cwd=folder).lines("warning: "))


def test_an_object_that_cannot_be_opened_is_named(here, tmp_path):
    if h5py.version.hdf5_version_tuple >= (2,):
        pytest.skip("this HDF5 opens them")
    assert "cannot open new.h5:/x: bad version number" in here("hdf5-2-format", "train --data new.h5", 2).error
    train(tmp_path / "model", f"--data {write_h5(tmp_path / 'rows.h5', x=X, y=Y)}")
    assert "mixed.h5:/x_test" in here("hdf5-2-format", "predict --checkpoint ../model --data mixed.h5", 2).error


@pytest.mark.parametrize("libver", ["earliest", "v108", ("v110", "v110")])
def test_a_file_that_its_writer_has_not_closed_is_named(tmp_path, libver):
    with h5py.File(tmp_path / "open.h5", "w", libver=libver) as file:
        file["x"], file["y"] = X, Y
        assert "has not closed it" in refusal(tmp_path, "--data open.h5")
    train(tmp_path / "run", f"--data {tmp_path}/open.h5")


def test_a_link_that_leads_nowhere_is_no_absent_test_part(tmp_path):
    write_h5(tmp_path / "rows.h5", x_train=X, y_train=Y, x_test=h5py.ExternalLink("gone.h5", "x"), y_test=Y)
    assert "cannot open rows.h5:/x_test" in refusal(tmp_path, "--data rows.h5")


@pytest.mark.parametrize(
    ("name", "rows"), [("half.h5", "12 to 23"), ("never.h5 --task regress", "0 to 23"), ("virtual_gap.h5", "12 to 23")]
)
def test_rows_that_were_never_written_are_named(name, rows, here):
    assert (
        f"rows {rows} of {name.split()[0]}:/x were never"
        in here("hdf5-unwritten-rows", f"train --data {name}", 2).error
    )


def test_a_file_whose_writer_stopped_early_is_noticed_but_sparse_rows_are_not(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("x", X.shape, "f4")[:15], file["y"] = X[:15], Y
    assert "only zeros from row 15" in refusal(tmp_path, "--data rows.h5")
    write_h5(tmp_path / "rows.h5", x=X * (np.arange(24) % 8 < 4)[:, None], y=Y)
    assert warnings_of(tmp_path, "--data rows.h5") == ""


@pytest.mark.parametrize(
    ("sample", "arguments", "features", "classes"),
    [
        ("hdf5-bitfield-booleans", "t.h5", 3, "0 and 1"),
        ("pandas-hdf-store", "fixed.h5 --labels label", 3, "0 and 1"),
        ("pandas-hdf-store", "table.h5", 3, "0 and 1"),
        ("netcdf-coordinates-as-data", "grid.nc", 3, "0 and 1"),
        ("netcdf-coordinates-as-data", "dims_only.nc", 16, "0 and 1"),
        ("csv-header-one-short", "kinds.data --labels 1", 3, "ROCK and SAND"),
        ("empty-shard", "csv", 3, "0 and 1"),
        ("empty-shard", "h5", 3, "0 and 1"),
        ("kaggle-folder", "data", 3, "0 and 1"),
    ],
)
def test_the_rows_are_found(sample, arguments, features, classes, here):
    said = here(sample, f"train --data {arguments}").stderr
    assert f"24 training rows, no test set; {features} features" in said and f"2 classes: {classes}" in said
    assert {"empty-shard": "with no rows", "kaggle-folder": "test.csv has no labels"}.get(sample, "") in said
    packed = json.loads(here(sample, f"pack {arguments}").stdout)
    assert (packed["rows"], packed["features"], packed["test_rows"]) == (24, features, 0)


def test_packed_netcdf_values_are_decoded(tmp_path):
    folder = SAMPLES / "faults/netcdf-scale-factor"
    first, second = (
        train(tmp_path / name, f"--data {name} --test-data {test} --normalize standard", cwd=folder).summary["teams"][0]
        for name, test in [("train.nc", "test.nc"), ("decoded_train.h5", "decoded_test.h5")]
    )
    assert (first["weights_hash"], first["test_loss"]) == (second["weights_hash"], second["test_loss"])


@pytest.mark.parametrize(("kind", "fill"), [("f4", None), ("i2", None), ("f4", -9.9), ("u1", 255)])
def test_netcdf_fill_values_are_missing(kind, fill, tmp_path):
    with need_module("netCDF4").Dataset(tmp_path / "rows.nc", "w") as file:
        file.createDimension("row", 24), file.createDimension("column", 3)
        file.createVariable("features", kind, ("row", "column"), fill_value=fill)[:20] = np.abs(X[:20]) * 20
        file.createVariable("labels", "i4", "row")[:] = Y
    error = refusal(tmp_path, "--data rows.nc")
    assert "row 20" in error and "--missing impute" in error
    assert "6 features" in run("train --out run --data rows.nc --missing impute", cwd=tmp_path).stderr


def test_short_first_rows_are_no_titles(here):
    sample = "csv-short-first-row-dropped"
    assert "line 1 has 3 cells, but the table has 4 columns" in here(sample, "pack words.csv", 2).error
    here(sample, "train --data train.csv --ignore 1")
    assert "line 1 has 3 cells, but" in here(sample, "predict --checkpoint run --data new.csv", 2).error


def test_titles_comments_and_other_datasets_are_named(tmp_path):
    lines = write_csv(tmp_path / "rows.csv", {"a": X[:, 0], "b": X[:, 1], "label": Y}).read_text().splitlines()
    (tmp_path / "rows.csv").write_text("\n".join(["Run 7", *lines[:9], "#12,0.5", *lines[9:]]))
    said = run("pack rows.csv --output out.h5", cwd=tmp_path).stderr
    assert 'line 1 is passed over as a title: "Run 7"' in said and "1 comment among the rows, from line 11" in said
    np.savez(tmp_path / "rows.npz", x=X, y=Y, sample_weight=np.ones(24), extra=X)
    assert "--sample-weights sample_weight" in refusal(tmp_path, "--data rows.npz")
    result = run("train --out run --data rows.npz --accept weights", cwd=tmp_path)
    assert "not reading extra and sample_weight" in result.stderr


def test_lone_quotes_do_not_swallow_rows(here, tmp_path):
    assert "spans 19 lines that look like rows" in here("csv-stray-quote", "pack train.tsv --ignore note", 2).error
    here("csv-stray-quote", "train --data train.csv")
    assert "line 3, column 1" in here("csv-stray-quote", "predict --checkpoint run --data new.tsv", 2).error
    (tmp_path / "notes.csv").write_text("note,a,label\n" + '"one, two\nthree, four",1,0\n"x",2,1\n' * 3)
    assert json.loads(run("pack notes.csv --ignore note --output out.h5 --json", cwd=tmp_path).stdout)["rows"] == 6


def test_quotes_with_a_backslash_are_named(here):
    error = here("csv-header-one-short", "pack backslash.csv --ignore note", 2).error
    assert r"as \"" in error and "decimal" not in error


def test_predict_says_which_columns_it_takes(here):
    sample = "predict-extra-column"
    here(sample, "train --data train.csv")
    predict = "predict --checkpoint run --data"
    assert "taken to be a, b and c, in that order" in here(sample, f"{predict} right.csv").stderr
    error = here(sample, f"{predict} with_index.csv", 2).error
    assert "columns 1, 2 and 3 are taken as the features" in error and "--ignore" in error
    assert here(sample, f"{predict} with_index.csv --ignore 1").lines("warning: ") == []
    assert 'more columns named "a"' in here(sample, f"{predict} twice.csv", 2).error


def test_an_empty_line_of_a_single_column_is_a_row(tmp_path):
    train(tmp_path / "run", f"--data {write_csv(tmp_path / 'rows.csv', {'a': X[:, 0], 'label': Y})}")
    (tmp_path / "new.csv").write_text("a\n1\n\n2\n")
    assert "line 3" in run("predict --checkpoint run --data new.csv --output out.csv", expect=2, cwd=tmp_path).error


def test_the_part_of_a_packed_file_is_named_and_can_be_chosen(tmp_path):
    write_h5(tmp_path / "rows.h5", x_train=X, y_train=Y, x_test=X[:5], y_test=Y[:5])
    run("pack rows.h5 --output packed.h5", cwd=tmp_path)
    train(tmp_path / "run", "--data packed.h5", cwd=tmp_path)
    predict = "predict --checkpoint run --data packed.h5 --output out.csv --json"
    results = [run(f"{predict} {part}", cwd=tmp_path) for part in ("", "--features x", "--features test/x")]
    assert [json.loads(each.stdout)["rows"] for each in results] == [5, 24, 5] and "test/x" in results[0].stderr


@pytest.mark.parametrize("samples_last", [False, True])
def test_a_square_matlab_array_is_oriented_as_in_training(samples_last, tmp_path):
    turned = np.transpose if samples_last else np.asarray
    write_matlab(tmp_path / "train.mat", x=turned(X), y=turned(Y[:, None]))
    write_matlab(tmp_path / "new.mat", x=turned(X[:3]))
    write_h5(tmp_path / "new.h5", x=X[:3])
    train(tmp_path / "run", "--data train.mat", cwd=tmp_path)
    for name in ("new.mat", "new.h5"):
        said = run(f"predict --checkpoint run --data {name} --output {name}.csv", cwd=tmp_path).stderr
        assert "The samples are taken to lie along the" in said
    assert (tmp_path / "new.mat.csv").read_text() == (tmp_path / "new.h5.csv").read_text()


@pytest.mark.parametrize(
    ("name", "what", "command"),
    [
        ("classic.nc", "NetCDF-3", "nccopy -k nc4 classic.nc"),
        ("t.csv.bz2", "bzip2", "bunzip2 -k t.csv.bz2"),
        ("t.svm", "LibSVM", "load_svmlight_file('t.svm')"),
        ("t.tar.gz", "tar archive", "tar -xf t.tar.gz"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_its_conversion(name, what, command, here):
    error = here("binary-format-called-text", f"pack {name}", 2).error
    assert what in error and command in error


def test_other_formats_are_named_also_in_a_folder_or_gzipped(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/part-0.parquet").write_bytes(b"PAR1\x15\x04\0")
    assert "pandas.read_parquet('parts/part-0.parquet')" in refusal(tmp_path, "--data parts")
    (tmp_path / "a1a.gz").write_bytes(gzip.compress(b"+1 3:1 11:1\n-1 5:1 7:1\n"))
    assert "LibSVM" in refusal(tmp_path, "--data a1a.gz")


def test_flags_are_not_divided_by_255(tmp_path):
    folder = train(tmp_path, f"--data {SAMPLES}/faults/uint8-flags-divided/flags.h5 --steps 1", defaults=True)
    with h5py.File(folder.checkpoints[-1]) as file:
        assert file["normalization/scale"][:].max() <= 1


def test_targets_in_large_units_are_named_and_can_be_scaled(here, tmp_path):
    sample, options = "large-regression-targets", "--data prices.csv --normalize standard --epochs 100"
    assert "--normalize-targets" in here(sample, f"train {options}").lines("warning: ")[0]
    shutil.rmtree(tmp_path / sample / "run")
    assert here(sample, f"train {options} --test-data prices.csv --normalize-targets standard").lines("warning: ") == []
    assert RunFolder(tmp_path / sample / "run").summary["teams"][0]["test_r2"] > 0.99
    assert warnings_of(tmp_path, f"--data {sample}/scaled.csv") == ""


def test_minutes_are_no_classes_without_a_word(here):
    result = here("whole-quantity-as-classes", "train --data minutes.csv --labels minutes", 2)
    assert "--task regress" in result.error


MANY = make_rows(rows=400, features=3)[0].astype("f8")
BITS = np.arange(400) % 2


@pytest.mark.parametrize("form", ["rows.csv", "rows.h5"])
@pytest.mark.parametrize(
    ("columns", "words", "remedy"),
    [
        ({"a": 1.7e9 + np.arange(400) % 50}, "float32 keeps few", "--ignore a"),
        ({"Id": np.arange(400) * 7 % 400}, "--accept ids", "--ignore Id"),
        ({"sample_weight": MANY[:, 0] ** 2}, "pass --sample-weights", "--sample-weights sample_weight"),
        ({"label": np.random.RandomState(0).poisson(5, 400)}, "pass --task regress", "--task classify"),
    ],
)
def test_values_that_would_ruin_a_run_are_refused_with_advice_that_helps(columns, words, remedy, form, tmp_path):
    columns = {"a": MANY[:, 0], "b": MANY[:, 1], "c": MANY[:, 2], "label": BITS} | columns
    write_csv(tmp_path / "rows.csv", columns), write_h5(tmp_path / "rows.h5", **columns)
    assert words in refusal(tmp_path, f"--data {form}")
    assert warnings_of(tmp_path, f"--data {form} {remedy}") == ""


def test_labels_that_are_nearly_one_hot_are_named(tmp_path):
    write_h5(tmp_path / "rows.h5", x=X, y=np.eye(2)[Y] * (np.arange(24) != 9)[:, None])
    assert "rows.h5:/y row 9 is not one-hot" in refusal(tmp_path, "--data rows.h5")


def test_labels_that_are_given_twice_are_named(tmp_path):
    write_csv(tmp_path / "rows.csv", {"a": X[:, 0], "p": X[:, 1], "q": X[:, 2]})
    result = run("train --out run --data rows.csv --labels p --labels q", 2, 2, cwd=tmp_path)
    assert result.error.endswith("write --labels p,q.")


def test_a_suggestion_is_near_or_absent():
    assert run("train --weights w", expect=2).error.endswith("Did you mean --sample-weights?")
    assert run("eval --weights w", expect=2).error.endswith("Did you mean --checkpoint?")
    assert run("train --verbose", expect=2).error.endswith("See `codistill train --help`.")


VOTES = [
    [*("y" if value > 0 else "n" for value in row), ["dem", "rep"][label]] for row, label in zip(X, Y, strict=True)
]


@pytest.mark.parametrize(
    ("header", "labels"), [("", ""), ("", "4"), ("a,b,c,party\n", "party"), ("a,b,c,party\n", "4")]
)
def test_a_table_of_nothing_but_text_keeps_every_row(header, labels, tmp_path):
    (tmp_path / "votes.csv").write_text(header + "".join(",".join(row) + "\n" for row in VOTES))
    said = run(f"train --out run --data votes.csv {labels and '--labels'} {labels}", cwd=tmp_path).stderr
    assert "24 training rows" in said and "2 classes: dem and rep" in said
    run("predict --checkpoint run --data votes.csv --output out.csv --accept columns", cwd=tmp_path)
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 25


@pytest.mark.parametrize("header", ["", "label\n", "party\n"])
def test_a_file_of_labels_may_be_one_column_of_text(header, tmp_path):
    write_csv(tmp_path / "X.csv", {"a": X[:, 0], "b": X[:, 1]})
    (tmp_path / "Y.csv").write_text(header + "".join(row[-1] + "\n" for row in VOTES))
    assert "2 classes: dem and rep" in run("train --out run --data X.csv --labels Y.csv", cwd=tmp_path).stderr
    shutil.copy(tmp_path / "X.csv", tmp_path / "more.csv")
    assert "serves the training set alone" in refusal(tmp_path, "--data X.csv --labels Y.csv --test-data more.csv")


def test_the_unnamed_indexes_of_two_files_are_compared(tmp_path):
    frame = need_module("pandas").DataFrame({"a": X[:, 0], "label": Y})
    frame[["a"]].to_csv(tmp_path / "X.csv")
    frame["label"].to_csv(tmp_path / "Y.csv")
    assert warnings_of(tmp_path, "--data X.csv --labels Y.csv") == ""
    frame["label"][::-1].to_csv(tmp_path / "Y.csv")
    assert "sort both files alike" in refusal(tmp_path, "--data X.csv --labels Y.csv")


@pytest.mark.parametrize("form", ["fixed", "table"])
def test_a_missing_date_is_missing(form, tmp_path):
    pandas = need_module("pandas")
    days = [pandas.NaT, *pandas.date_range("2020-01-01", periods=23)]
    pandas.DataFrame({"day": days, "a": X[:, 0], "label": Y}).to_hdf(tmp_path / "a.h5", key="rows", format=form)
    said = run("train --out run --data a.h5 --missing impute --normalize standard", cwd=tmp_path).stderr
    assert 'training mean: "day" (1 row)' in said


def test_y_beside_a_better_name_must_be_chosen(tmp_path):
    write_h5(tmp_path / "a.h5", x=X[:, 0], y=X[:, 1], z=X[:, 2], label=Y)
    assert 'although there is "label" too' in refusal(tmp_path, "--data a.h5")
    assert "although" not in warnings_of(tmp_path, "--data a.h5 --labels y")


def test_weights_for_another_scaling_of_the_targets_are_objected_to(tmp_path):
    scaled = "--normalize-targets standard"
    train(tmp_path / "first", f"--data {write_h5(tmp_path / 'a.h5', x=X, y=X[:, 0])} {scaled}")
    write_h5(tmp_path / "b.h5", x=X, y=X[:, 0] + 1000)
    assert warnings_of(tmp_path, f"--data a.h5 {scaled} --init-from first") == ""
    for options in (f"--data b.h5 {scaled}", "--data a.h5"):
        assert (
            "--normalize-targets" in run(f"train --out other {options} --init-from first", expect=2, cwd=tmp_path).error
        )
