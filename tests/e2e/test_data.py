"""Data as it comes: IDX folders, HDF5 types, labels and normalisation."""

import gzip
import json

import h5py
import numpy as np
import numpy_model
import pytest
from harness import FASHION_MNIST, make_rows, run, train, write_h5

SMALL = "--hidden 8 --activation tanh --steps 6 --batch-size 32"
IMAGES = np.random.default_rng(0).integers(0, 256, (90, 4, 3), dtype="u1")
LABELS = (np.arange(90) % 3).astype("u1")


def idx_bytes(array):
    code = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}[array.dtype.str[1:]]
    header = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_idx_folder(folder, suffixes=("",), images=IMAGES, labels=LABELS):
    folder.mkdir()
    for split, rows in [("train", slice(60)), ("t10k", slice(60, None))]:
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            for suffix in suffixes:
                content = idx_bytes(array[rows])
                (folder / f"{split}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return folder


def normalization(folder):
    with h5py.File(folder.checkpoints[-1]) as file:
        return file["normalization/offset"][:], file["normalization/scale"][:]


def classes(folder):
    with h5py.File(folder.checkpoints[-1]) as file:
        return json.loads(file.attrs["classes"])


@pytest.mark.parametrize(("hidden", "least"), [("", 0.86), ("--hidden none", 0.83)])
def test_fashion_mnist_is_learnt_in_five_epochs(hidden, least, tmp_path):
    summary = train(tmp_path, f"--data {FASHION_MNIST} {hidden}").summary
    assert summary["steps"] == 5 * 469
    assert summary["teams"][0]["test_accuracy"] >= least


@pytest.mark.parametrize(
    ("suffixes", "image_type", "label_type"),
    [([""], "u1", "u1"), ([".gz"], "u1", "i4"), (["", ".gz"], "f4", "i1"), ([".gz"], "i2", "f8")],
)
def test_idx_folder_trains_and_evaluates_like_hdf5(suffixes, image_type, label_type, tmp_path):
    x, y = IMAGES.astype(image_type), LABELS.astype(label_type)
    idx = write_idx_folder(tmp_path / "idx", suffixes, x, y)
    training, test = write_h5(tmp_path / "a.h5", x=x[:60], y=y[:60]), write_h5(tmp_path / "b.h5", x=x[60:], y=y[60:])
    from_idx = train(tmp_path / "a", f"--data {idx} {SMALL}")
    from_hdf5 = train(tmp_path / "b", f"--data {training} --test-data {test} {SMALL}")
    assert from_idx.hashes == from_hdf5.hashes
    assert from_idx.untimed_metrics == from_hdf5.untimed_metrics


GOOD = idx_bytes(IMAGES[:60])
PACKED = gzip.compress(GOOD)
DAMAGED = {
    "truncated": (GOOD[:-1], "truncated"),
    "empty": (b"", "truncated"),
    "longer": (GOOD + b"\0", "more than the shape [60, 4, 3]"),
    "a web page": (b"<html>404</html>", "not an IDX file"),
    "truncated gzip": (PACKED[:-3], "truncated"),
    "wrong checksum": (PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged"),
    "fewer images": (idx_bytes(IMAGES[:59]), "has 59 rows"),
    "huge header": (GOOD[:8] + b"\xff" * 8 + GOOD[16:], "of memory"),
    "missing": (None, "no file like train-images-idx3-ubyte"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damaged_idx_file_is_refused(damage, tmp_path):
    content, words = DAMAGED[damage]
    images = write_idx_folder(tmp_path / "idx") / "train-images-idx3-ubyte"
    images.unlink() if content is None else images.write_bytes(content)
    error = run("train --data idx --out run", expect=2, cwd=tmp_path).error
    assert words in error and images.name in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("mode", "stored"), [("auto", "u1"), ("auto", "f4"), ("none", "u1"), ("standard", "u1")])
def test_normalization_comes_from_the_training_set_and_is_kept(mode, stored, tmp_path):
    x = IMAGES.reshape(90, -1).astype(stored)
    x[:60, 5] = 7
    write_h5(tmp_path / "a.h5", x=x[:60], y=LABELS[:60])
    write_h5(tmp_path / "b.h5", x=x[60:], y=LABELS[60:])
    folder = train(tmp_path / "run", f"--data a.h5 --test-data b.h5 --normalize {mode} {SMALL}", cwd=tmp_path)
    offset, scale = 0, 255 if (mode, stored) == ("auto", "u1") else 1
    if mode == "standard":
        offset, scale = x[:60].mean(0), np.where(np.arange(12) == 5, 1, x[:60].std(0))
    for kept, expected in zip(normalization(folder), (offset, scale), strict=True):
        np.testing.assert_allclose(kept, expected, rtol=1e-6)
    expected_loss = numpy_model.loss(folder.weights(), (x[60:] - offset) / scale, LABELS[60:])
    assert folder.summary["teams"][0]["test_loss"] == pytest.approx(expected_loss, rel=1e-5)


def test_every_way_to_store_the_same_rows_trains_the_same_model(tmp_path):
    x, y = make_rows()
    x = x.astype("f2")
    path = write_h5(
        tmp_path / "all.h5",
        x=x.astype("f4"),
        y=y,
        half=x,
        big=x.astype(">f8").reshape(200, 3, 2, 2),
        column=y.astype("f4")[:, None],
        hot=np.eye(4, dtype=bool)[y],
        **{"in/gaps": np.array([-7, 0, 10, 2**40])[y]},
    )
    with h5py.File(path, "a") as file:
        file.create_dataset("packed", data=x.astype("f4"), chunks=(7, 5), compression="gzip", shuffle=True)
    expected = train(tmp_path / "plain", f"--data {path} {SMALL}").hashes
    for features, labels in [("half", "column"), ("big", "hot"), ("packed", "in/gaps")]:
        folder = train(tmp_path / features, f"--data {path} --features {features} --labels {labels} {SMALL}")
        assert folder.hashes == expected, features
    assert classes(folder) == ["-7", "0", "10", str(2**40)]


@pytest.mark.parametrize(
    ("labels", "option"),
    [(lambda x, y: x[:, 0], ""), (lambda x, y: np.stack([y, -y], 1), ""), (lambda x, y: y, "--task regress")],
    ids=["fractions", "two columns", "asked for"],
)
def test_regression_reports_the_mean_squared_error(labels, option, tmp_path):
    x, y = make_rows()
    path = write_h5(tmp_path / "a.h5", x=x, y=labels(x, y))
    folder = train(tmp_path / "run", f"--data {path} --test-data {path} {option} {SMALL}")
    errors = numpy_model.outputs(folder.weights(), x) - labels(x, y).reshape(200, -1)
    assert folder.summary["task"] == "regress"
    assert folder.summary["teams"][0]["test_loss"] == pytest.approx((errors**2).mean(), rel=1e-5)
    assert folder.summary["teams"][0]["test_accuracy"] is None


def test_whole_numbers_that_look_like_quantities_ask_for_the_task_once(tmp_path):
    prices = write_h5(tmp_path / "a.h5", x=make_rows()[0], y=np.arange(200) * 1000)
    error = run(f"train --data {prices} --out {tmp_path}/run {SMALL}", expect=2).error
    assert "200 different whole numbers from 0 to 199000" in error and "--task regress" in error
    for task in ("regress", "classify"):
        train(tmp_path / task, f"--data {prices} {SMALL} --task {task}")
        assert train(tmp_path / task, f"--data {prices} {SMALL} --steps 7").summary["task"] == task


def test_a_class_for_each_row_must_be_asked_for(tmp_path):
    numbered = write_h5(tmp_path / "a.h5", x=make_rows()[0], y=np.arange(200))
    error = run(f"train --data {numbered} --out {tmp_path}/run {SMALL}", expect=2).error
    assert "200 different whole numbers from 0 to 199 in 200 rows" in error and "--task regress" in error


def test_teams_with_their_own_files_agree_on_classes_and_normalization(tmp_path):
    x, y = make_rows()
    x[120:] += 3
    y = np.concatenate([y[:120] % 2, 1 + y[120:] % 2 * 4])
    a, b = write_h5(tmp_path / "a.h5", x=x[:120], y=y[:120]), write_h5(tmp_path / "b.h5", x=x[120:], y=y[120:])
    folder = train(tmp_path / "run", f"--data {a} --data {b} --distill weights --normalize standard {SMALL}", 2)
    assert classes(folder) == ["0", "1", "5"]
    np.testing.assert_allclose(normalization(folder), [x.mean(0), x.std(0)], rtol=1e-5)
