"""Each form of a data set gives the weights of the clean file, or a message that names the cause."""

import gzip
import json
import os
import zipfile

import h5py
import numpy as np
import pytest
from data_forms import COLUMNS, NAMES, X, Y, csv_text, packed, refusal, result_of, table, write_matlab
from harness import RunFolder, run, write_h5

CUBES = X.reshape(200, 2, 3, 2)
HOT = np.eye(4)[Y]
TEST = {"x": X[:50] + 1, "y": Y[:50]}
PARTS = {2: slice(0, 70), 10: slice(70, 71), 11: slice(71, 200)}  # As text, 2 would come last.


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    write_h5(folder / "a.h5", x=X, y=Y)
    write_h5(folder / "b.h5", **TEST)
    return result_of(folder, "--data a.h5 --test-data b.h5")[0]


def h5(**datasets):
    return lambda: write_h5("a.h5", **datasets) and "a.h5"


def saved(name, save, *arguments, **options):
    return lambda: save(name, *arguments, **options) or name


def text(content, name="a.csv"):
    def write():
        with open(name, "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def in_windows_1252(write):
    return lambda: f"{write()} --encoding windows-1252"


def shards(argument, name="shards/part{}.h5", **changes):
    def write():
        os.mkdir("shards")
        text("Not data.", "shards/README")()
        text("Not data.", "shards/._part1.h5")()
        for number, rows in PARTS.items():
            datasets = {"x": X[rows], "y": NAMES[Y[rows]].astype(object)} | (changes if number == 11 else {})
            if name.endswith(".csv"):
                order = slice(None, None, -1 if number == 11 else 1)
                text(csv_text(row[order] for row in table(X[rows], NAMES[Y[rows]])), name.format(number))()
            else:
                write_h5(name.format(number), **datasets)
        with zipfile.ZipFile("shards.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for member in os.listdir("shards"):
                archive.write(f"shards/{member}")
        return argument

    return write


def npy_pair(x, y, names=("x.npy", "y.npy"), argument="x.npy"):
    return lambda: np.save(names[0], x) or np.save(names[1], y) or argument


def compressed(compression, x=X):
    def write():
        with h5py.File(write_h5("a.h5", y=Y), "a") as file:
            file.create_dataset("x", data=x, chunks=(50, 5), compression=compression)
        return "a.h5"

    return write


def hollow(shape):
    def write():
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("x", shape, "f4", chunks=True)
            file.create_dataset("y", shape[:1], "i4", chunks=True)
        return "a.h5"

    return write


def parts_in_files(name):
    def write():
        os.mkdir("set")
        for part, rows in [("train", {"x": X, "y": Y}), ("test", TEST), ("val", {"x": X * 9, "y": Y})]:
            if name == "csv":
                text(csv_text(table(**rows)), f"set/{part}.csv")()
            else:
                write_h5(f"set/{part}-00.h5", **rows)
        return "set"

    return write


KERAS = {"x_train": X, "y_train": Y, "x_test": TEST["x"], "y_test": TEST["y"]}
ENUM = h5py.enum_dtype({"zebra": 2, "ant": 3, "moth": 5, "bee": 9}, "i1")
DECIMAL_COMMAS = [[cell.replace(".", ",") for cell in row] for row in table()]

FORMS = {
    "Data and Label": h5(Data=X.astype(">f2"), Label=Y[:, None] + 1.0),
    "nested": h5(**{"set/1/images": CUBES, "set/1/labels": HOT, "set/1/groups": Y}),
    "x and y win": h5(x=X, y=Y, data=X * 2, x_train=X * 3, y_train=Y),
    "text": h5(features=X, targets=NAMES[Y].astype(object)),
    "padded text": in_windows_1252(h5(x=X, y=np.char.encode(NAMES[Y], "latin-1")[:, None])),
    "enum": h5(x=X, y=np.array([2, 3, 5, 9], ENUM)[Y]),
    "no suffix": lambda: write_h5("a.csv", x=X, y=Y),
    "brackets in the name": lambda: write_h5("a1.h5", x=X * 2, y=Y) and write_h5("a[1].h5", x=X, y=Y),
    "MATLAB": saved("a.mat", write_matlab, X=CUBES, Y=Y[:, None]),
    "MATLAB, samples last": saved("a.mat", write_matlab, x=CUBES.T, y=HOT.T),
    "folder": shards("shards"),
    "pattern": shards("'sh*/part*.h5'"),
    "zip": shards("shards.zip"),
    "file URL": shards("file://shards"),
    "CSV shards": shards("shards", "shards/{}.csv"),
    "npy": npy_pair(np.asfortranarray(CUBES.astype(">f8")), NAMES[Y]),
    "npy by name": npy_pair(X.astype("f2"), Y.astype(">u2"), ("a.npy", "b.npy"), "a.npy --labels b.npy"),
    "npz": saved("a.npz", np.savez_compressed, X=np.asfortranarray(X), y=HOT.astype(bool)),
    "CSV": text(csv_text(table())),
    "German Excel": in_windows_1252(
        text(csv_text([["Messung 3", *[""] * 12], [], *DECIMAL_COMMAS, [""] * 13], ";", "\r\n").encode("cp1252"))
    ),
    "UTF-16": text(csv_text(table(), "\t", "\r\n").encode("utf-16"), "a.txt"),
    "quoted, BOM": text("\ufeff" + csv_text([f'"{cell}"' for cell in row] for row in DECIMAL_COMMAS)),
    "no header": text(gzip.compress(csv_text(table(y=Y, columns=()), " ").encode()), "a.csv.gz"),
    "index": text(csv_text([str(i - 1) if i else "", *row] for i, row in enumerate(table()))),
    "options": lambda: (
        text(csv_text(["id", row[-1], "a b", *row[:-1]] for row in table(columns=[*COLUMNS, "Kind"])))()
        + " --labels kIND --ignore 'ID,a b'"
    ),
}
WITH_A_TEST_PART = {
    "Keras": h5(**KERAS),
    "groups": h5(**{"train/x": X, "train/y": Y, "Test/X": TEST["x"], "Test/Y": TEST["y"]}),
    "Keras's npz": saved("a.npz", np.savez, **KERAS),
    "MATLAB": saved("a.mat", write_matlab, XTrain=X, YTrain=Y[None], XTest=TEST["x"], YTest=TEST["y"][None]),
    "files": parts_in_files("h5"),
    "CSV files": parts_in_files("csv"),
}


@pytest.mark.parametrize("form", FORMS)
def test_trains_like_the_clean_file(form, clean, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert result_of(tmp_path, f"--data {FORMS[form]()}")[0] == (clean[0], None)


@pytest.mark.parametrize("form", WITH_A_TEST_PART)
def test_a_test_part_is_evaluated_and_not_trained_on(form, clean, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert result_of(tmp_path, f"--data {WITH_A_TEST_PART[form]()}")[0] == clean


@pytest.mark.parametrize(("form", "names"), [("text", list(NAMES)), ("enum", ["zebra", "ant", "moth", "bee"])])
def test_the_classes_are_printed_kept_and_packed(form, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(f"pack {FORMS[form]()} --output b.h5")
    assert f"4 classes: {', '.join(names[:3])} and {names[3]}" in result_of(tmp_path, "--data b.h5 --test-data a.h5")[1]
    with h5py.File(RunFolder(tmp_path / "run-0").checkpoints[-1]) as file:
        assert json.loads(file.attrs["classes"]) == names


def test_columns_of_other_files_are_matched_by_name(clean, tmp_path):
    (tmp_path / "a.csv").write_text(csv_text(table()))
    (tmp_path / "b.csv").write_text(
        csv_text(["note", *row[::-1]] for row in table(TEST["x"], NAMES[TEST["y"]])).replace("f", "F")
    )
    (tmp_path / "c.csv").write_text(csv_text(row[::-1] for row in table()))
    assert result_of(tmp_path, "--data a.csv --test-data b.csv")[0] == clean
    run("pack b.csv --ignore note --output b.h5", cwd=tmp_path)
    assert result_of(tmp_path, "--data a.csv --test-data b.h5")[0] == clean
    result_of(tmp_path, "--data a.csv --data a.csv", 2)
    result_of(tmp_path, "--data a.csv --data c.csv", 2)
    assert RunFolder(tmp_path / "run-3").hashes == RunFolder(tmp_path / "run-2").hashes


def test_twenty_thousand_classes_survive_a_checkpoint(tmp_path):
    names = np.array([f"class number {i:05}" for i in range(20_000)], "S")
    write_h5(tmp_path / "a.h5", x=np.ones((20_000, 1), "u1"), y=names)
    for steps in (1, 2):
        log = run(
            f"train --data a.h5 --out run --task classify --hidden none --batch-size 2 --steps {steps}", cwd=tmp_path
        ).stderr
    assert "20000 classes" in log and "Resuming" in log


def test_a_square_matlab_array_follows_its_labels(tmp_path):
    write_matlab(tmp_path / "a.mat", x=X[:12], y=Y[:12, None])
    write_matlab(tmp_path / "b.mat", x=X[:12].T, y=Y[None, :12])
    for name in ("a.mat", "b.mat"):
        np.testing.assert_array_equal(packed(tmp_path, name)["x"], X[:12])


REFUSED = {
    'no dataset "x", and none of the other usual names. It holds answers [200] and pixels [200, 12]': h5(
        pixels=X, answers=Y
    ),
    "holds data and images, and each could be the features": h5(data=X, images=X, labels=Y),
    'filter "lzf" (number 32000), which this HDF5 lacks. Save it again': compressed("lzf", X * 0),
    "transpose the array": h5(x=X.T, y=Y),
    "a.h5:/y row 1 is empty": h5(x=X[:2], y=np.array(["a", ""], "S")),
    "Was it ever written?": hollow((10**9, 1000)),
    "The limit is 100,000,000 values in a row": hollow((2, 2 * 10**8)),
    "part11.h5:/x has 5 features, but shards/part2.h5:/x has 12": shards("shards", x=X[71:, :5]),
    "part11.h5:/x has uint8 values": shards("shards", x=X[71:].astype("u1")),
    "part11.h5:/y has numbers as labels": shards("shards", y=Y[71:]),
    "shards.zip/shards/part11.h5:/x row 0, column 0 holds NaN": shards("shards.zip", x=X[71:] * np.nan),
    "no file matches shards/*.hdf": shards("'shards/*.hdf'"),
    "pickled Python objects": npy_pair(X, NAMES[Y].astype(object)),
    "pass --labels FILE.npy": npy_pair(X, Y, ("a.npy", "y.npy"), "a.npy"),
    "It holds arr_0 and arr_1": saved("a.npz", np.savez, X, Y),
    'a.csv line 4, column 2 ("b") is empty': text("a,b,label\n1,2,0\n\n3,,1\n"),
    "is a MATLAB file of a version before 7.3": text(b"MATLAB 5.0 MAT-file\0", "a.mat"),
    '--features names "b"': lambda: text("a,y\n1,2\n")() + " --features b",
    "it is not an HDF5 file": text("404", "a.h5"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_refused(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert words in run(f"pack {REFUSED[words]()} --output out.h5", expect=2).error
    assert not list(tmp_path.glob("*out*"))


def test_a_test_file_must_suit_the_training_file(tmp_path):
    (tmp_path / "a.csv").write_text(csv_text(table()))
    (tmp_path / "b.csv").write_text(csv_text(table(X[:2], ["cat", "Cat"])))
    (tmp_path / "c.csv").write_text(csv_text(row[1:] for row in table()))
    assert 'b.csv line 3 holds the label "Cat", which is none of' in refusal(tmp_path, "--data a.csv --test-data b.csv")
    assert 'c.csv has no column "f0"' in refusal(tmp_path, "--data a.csv --test-data c.csv")
    for name, values in {"a": X, "b": Y, "c": X[::-1]}.items():
        np.save(tmp_path / f"{name}.npy", values)
    assert "c.npy holds one array" in refusal(tmp_path, "--data a.npy --labels b.npy --test-data c.npy")


def test_labels_that_a_double_cannot_tell_apart_are_refused(tmp_path):
    write_h5(tmp_path / "a.h5", x=X[:3], y=[1, 2**53 + 1, 2**53])
    assert "whole numbers below 2^53" in refusal(tmp_path, "--data a.h5")


def loss_of_eval(folder, arguments):
    return json.loads(run(f"eval --json {arguments}", cwd=folder).stdout)["loss"]


def test_named_arrays_stand_for_their_test_siblings(clean, tmp_path):
    np.savez(tmp_path / "a.npz", **KERAS)
    write_h5(tmp_path / "a.h5", **KERAS)
    names = "--features x_train --labels y_train"
    assert result_of(tmp_path, f"--data a.npz --test-data a.npz {names}")[0] == clean
    assert result_of(tmp_path, f"--data a.h5 --test-data a.h5 {names}")[0] == clean
    assert loss_of_eval(tmp_path, "--checkpoint run-1 --data a.h5") == pytest.approx(clean[1])
    assert loss_of_eval(tmp_path, f"--checkpoint run-1 --data a.h5 {names}") != pytest.approx(clean[1])
    write_h5(tmp_path / "b.h5", **{name: values for name, values in KERAS.items() if name != "y_test"})
    assert "--accept training-rows" in refusal(tmp_path, f"--data b.h5 --test-data b.h5 {names}")


def test_eval_reads_the_arrays_and_the_label_file_of_the_run(tmp_path):
    write_h5(tmp_path / "a.h5", x=X * 2, embedded=X, y=Y)
    for name, values in {"x": X, "y": Y[::-1], "clean": Y}.items():
        np.save(tmp_path / f"{name}.npy", values)
    loss = result_of(tmp_path, "--data a.h5 --test-data a.h5 --features embedded")[0][1]
    assert loss_of_eval(tmp_path, "--checkpoint run-0 --data a.h5 --labels y") == pytest.approx(loss)
    assert "x.npy: the labels are clean.npy" in result_of(tmp_path, "--data x.npy --labels clean.npy")[1]
    assert loss_of_eval(tmp_path, "--checkpoint run-1 --data x.npy") == pytest.approx(loss)


@pytest.mark.parametrize(
    ("names", "rows", "words"),
    [
        ("train dev test", (10, 30), "reading train.h5, and not dev.h5 and test.h5"),
        ("mnistTrain mnistTest", (10, 20), "and not mnistTest.h5"),
        ("train other", (10, 0), "warning: set: only some of the names say what a file is for"),
        ("blood_0 blood_test_1", (10, 20), "training leaves out blood_test_1.h5"),
    ],
)
def test_the_names_in_a_folder_keep_its_parts_apart(names, rows, words, tmp_path):
    (tmp_path / "set").mkdir()
    for number, name in enumerate(names.split(), 1):
        write_h5(tmp_path / "set" / f"{name}.h5", x=X[: 10 * number], y=Y[: 10 * number])
    result = run("pack set --output a.h5 --json", cwd=tmp_path)
    facts = json.loads(result.stdout)
    assert (facts["rows"], facts["test_rows"]) == rows and words in result.stderr


def test_as_the_test_set_a_folder_stands_for_its_validation_files(clean, tmp_path):
    write_h5(tmp_path / "train.h5", x=X, y=Y)
    write_h5(tmp_path / "val.h5", **TEST)
    assert result_of(tmp_path, "--data . --test-data .")[0] == clean


def test_rows_are_not_read_twice_nor_columns_lost_without_a_word(tmp_path):
    (tmp_path / "1.csv").write_text("id,1,label\n5,2,0\n")
    (tmp_path / "2.csv").write_text("id,1,more,label\n6,3,4,1\n")
    assert 'Drop it with --ignore "id"' in run("pack '*.csv' --output a.h5", expect=2, cwd=tmp_path).error
    log = run("pack '*.csv' --output a.h5 --accept ids", cwd=tmp_path).stderr
    assert "warning: ./2.csv: the first file of the training data lacks or ignores more" in log
    assert (
        "1 is taken as the name of column 2"
        in run("pack 1.csv --ignore 1 --accept ids --output a.h5", cwd=tmp_path).stderr
    )
    write_h5(tmp_path / "b.h5", x=X[:, :1], y=Y)
    assert "mixes packed files with others" in refusal(tmp_path, "--data .")
