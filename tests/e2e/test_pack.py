"""`pack` writes the file that trains like its input, whole or not at all."""

import json

import h5py
import numpy as np
from data_forms import COLUMNS, NAMES, X, Y, csv_text, packed, result_of, table
from harness import SAMPLES, run, write_h5
from test_data import IMAGES, LABELS, write_idx_folder


def test_it_needs_no_mpi_and_answers_once_under_a_launcher(tmp_path):
    (tmp_path / "a.csv").write_text(csv_text(table()))
    for ranks in (None, 3):
        result = run("pack a.csv --output a.h5 --json", ranks, cwd=tmp_path, env={"OMPI_MCA_pml": "absent"})
        facts = json.loads(result.stdout)
        assert (facts["rows"], facts["columns"], facts["classes"]) == (200, COLUMNS, list(NAMES))
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["x"].dtype == "f4" and file["x"].chunks is None
        np.testing.assert_array_equal(file["x"], X)
        np.testing.assert_array_equal(file["classes"].asstr()[:][file["y"][:]], NAMES[Y])


def test_pixels_in_a_csv_file_stay_floats_and_a_run_goes_on_with_the_packed_file(tmp_path):
    (tmp_path / "a.csv").write_text(csv_text(table(IMAGES.reshape(90, 12), NAMES[LABELS])))
    run("pack a.csv --output a.h5", cwd=tmp_path)
    unbroken = result_of(tmp_path, "--data a.csv")[0]
    result_of(tmp_path, "--data a.csv --steps 3 --out other")
    result, log = result_of(tmp_path, "--data a.h5 --out other")
    assert result == unbroken and "Resuming" in log


def test_an_idx_folder_keeps_its_bytes_and_its_test_set(tmp_path):
    write_idx_folder(tmp_path / "idx", [".gz"])
    assert packed(tmp_path, "idx")["x"].dtype == "u1"
    result = result_of(tmp_path, "--data .packed.h5")[0]
    assert result == result_of(tmp_path, "--data idx")[0] and result[1] > 0


def test_targets_keep_every_digit(tmp_path):
    targets = np.random.default_rng(0).normal(size=(200, 2))
    write_h5(tmp_path / "a.h5", x=X, y=targets)
    np.testing.assert_array_equal(packed(tmp_path, "a.h5")["y"], targets)


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out.h5").write_text("old")
    write_h5(tmp_path / "nan.h5", x=np.vstack([X[1:], X[:1] * np.nan]), y=Y)
    write_h5(tmp_path / "big.h5", x=np.ones((200, 1000), "f4"), y=Y)
    assert "row 199, column 0 holds NaN" in run("pack nan.h5 --output out.h5", expect=2, cwd=tmp_path).error
    no_room = ["sh", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "sh"]
    assert "File too large" in run("pack big.h5 --output out.h5", expect=3, cwd=tmp_path, prefix=no_room).error
    assert "would overwrite" in run("pack 'bi?.h5' --output big.h5", expect=2, cwd=tmp_path).error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["big.h5", "nan.h5", "out.h5"]
    assert (tmp_path / "out.h5").read_text() == "old"


def test_version_1_is_read_and_a_later_one_is_refused(tmp_path):
    sample = SAMPLES / "packed-1"
    result, log = result_of(tmp_path, f"--data {sample}/packed.h5 --labels species")
    assert result == result_of(tmp_path, f"--data {sample}/csv --labels species")[0] and result[1] > 0
    assert "3 classes: ash, elm and oak" in log
    (tmp_path / "a.h5").write_bytes((sample / "packed.h5").read_bytes())
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.attrs["pack_version"] = 3
    assert "Use a newer codistill" in run("pack a.h5 --output b.h5", expect=2, cwd=tmp_path).error
